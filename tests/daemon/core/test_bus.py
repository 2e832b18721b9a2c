from irrlicht_daemon.core.bus import Bus


def test_listener_exception_is_isolated(caplog):
    bus, received = Bus(), []
    with (
        bus.subscribe_temporarily(lambda _: 1 / 0, int),
        bus.subscribe_temporarily(received.append, int),
    ):
        for event in (11, "of another type", 12):
            bus.publish(event)
    bus.publish(13)
    assert received == [11, 12]
    assert "ZeroDivisionError" in caplog.text
