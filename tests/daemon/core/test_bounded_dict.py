from irrlicht_daemon.core.bounded_dict import put_bounded


def test_oldest_entry_is_evicted() -> None:
    entries: dict[str, int] = {}
    evicted_keys = [put_bounded(entries, key, index, 2) for index, key in enumerate("abcd")]
    assert evicted_keys == [None, None, "a", "b"]
    assert entries == {"c": 2, "d": 3}


def test_update_keeps_position() -> None:
    entries = {"a": 0, "b": 1}
    assert put_bounded(entries, "a", 2, 2) is None
    assert entries == {"a": 2, "b": 1}
    assert put_bounded(entries, "c", 3, 2) == "a"
