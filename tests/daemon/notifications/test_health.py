"""The notifier's health in `daemon.status` on a machine that cannot display notifications."""

import sys

import pytest

from support.claude import ClaudeSession, make_prompt
from support.sandbox import wait_until

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="needs a Linux system without a session bus"
)


def get_notifier_health(sandbox):
    sources = sandbox.call("daemon.status")["sources"]
    return next(
        (source["ok"], source["problem"]) for source in sources if source["name"] == "notifier"
    )


def test_missing_bus_is_error_while_enabled(sandbox):
    sandbox.env["DISPLAY"] = ":none"
    sandbox.start_daemon()
    assert sandbox.call("notifications.check") == {}
    is_ok, error_message = get_notifier_health(sandbox)
    assert (is_ok, error_message[:14]) == (False, "no session bus")
    sandbox.call("config.set", key="notification.enabled", value=False)
    sandbox.call("notifications.check")
    assert get_notifier_health(sandbox) == (True, None)


@pytest.mark.parametrize("has_display", [True, False])
def test_display_error_ignored_without_display(sandbox, has_display):
    sandbox.env |= {"DISPLAY": ":none"} if has_display else {}
    sandbox.start_daemon()
    with sandbox.create_client() as client:
        client.subscribe()
        ClaudeSession(sandbox).write(make_prompt()).report("waiting", "permission prompt")
        next(message for message in client.notifications() if message.method == "notice_posted")
    if has_display:
        assert "no session bus" in wait_until(lambda: get_notifier_health(sandbox)[1])
    else:
        sandbox.call("notifications.check")
        assert get_notifier_health(sandbox) == (True, None)
