"""Installing an extra through the socket, from a wheel directory that is empty."""

from support.sandbox import wait_until


def test_failed_install_reports_error(sandbox):
    sandbox.env |= {"PIP_NO_INDEX": "1", "PIP_IGNORE_INSTALLED": "1", "PIP_DRY_RUN": "1"}
    sandbox.env["PIP_FIND_LINKS"] = str(sandbox.home)
    sandbox.start_daemon()
    assert sandbox.call("extras.get", name="push")["progress"] is None
    assert sandbox.call("extras.add", name="push")["state"] == "fetching"
    wait_until(lambda: sandbox.call("extras.get", name="push")["state"] != "fetching")
    assert "apprise" in sandbox.call("extras.get", name="push")["progress"]
