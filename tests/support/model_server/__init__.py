"""A scripted language model on loopback, for real agent CLIs and provider clients to talk to.

By default a tag in the prompt chooses the reply (see `by_tag`). A test can queue replies, or
replace the script with any function from a `Request` to a `Reply`:

    with ModelServer() as model:
        model.queue(Reply(calls=[Call("list_processes", {})]), Reply("Node uses the most."))
        ...  # point the client at model.url
        assert "node" in model.exchanges[1].request.tool_results[0]
"""

from support.model_server.messages import Call, Reply, Request, Usage
from support.model_server.server import ModelServer
from support.model_server.tags import reply_by_tag

__all__ = ["Call", "ModelServer", "Reply", "Request", "Usage", "reply_by_tag"]
