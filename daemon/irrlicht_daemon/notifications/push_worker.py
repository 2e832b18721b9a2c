"""A short-lived process that sends one message with Apprise, whose plug-ins use much memory.

The request is JSON on stdin, since other users can read arguments. The output has one line per URL:
empty on success, otherwise the error. Apprise's logging is disabled, since it includes the URL.
"""

import json
import logging
import re
import sys
from concurrent.futures import ThreadPoolExecutor

from apprise import Apprise, NotifyFormat


def main() -> None:
    logging.disable()
    request = json.load(sys.stdin)
    # prevents @-mentions in chat services
    body = re.sub(r"@(?=[\w&!])", "@\N{ZERO WIDTH SPACE}", request["body"])
    services = [Apprise() for _ in request["urls"]]
    supported_flags = [
        service.add(url) for service, url in zip(services, request["urls"], strict=True)
    ]

    def send(service: Apprise, is_supported: bool) -> str:
        if not is_supported:
            return "is not supported by Apprise"
        is_sent = service.notify(body, request["title"], body_format=NotifyFormat.TEXT)
        return "" if is_sent else "is out of reach, or rejected the message"

    with ThreadPoolExecutor() as pool:
        for cause in pool.map(send, services, supported_flags):
            print(cause, flush=True)


if __name__ == "__main__":
    main()
