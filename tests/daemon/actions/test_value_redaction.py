import pytest

from irrlicht_daemon.actions.plans import redact_value
from irrlicht_ipc.models.actions import ActionRequest


@pytest.mark.parametrize("address", ["ntfy://host/secret", "ntfy://secret\\", 'ntfy://a"secret'])
def test_push_address_redacted_to_scheme(address):
    request = ActionRequest(kind="change_setting", name="push.urls", value=[address])
    assert redact_value(request) == ["ntfy://…"]
