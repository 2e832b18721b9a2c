"""Checks an incident report against the kernel's log."""

CONCLUSION_KEYWORDS = {
    "kernel": "kernel",
    "limit": "limit",
    "systemd-oomd": "oomd",
    "earlyoom": "earlyoom",
}
SIZE_TOLERANCE = 0.25
"""Without the journal, the size is that of the last sample."""


def check_kill(outcome):
    """Assert that the incident and a notification report the killer, the victim and its size."""
    guest, killer = outcome.guest, outcome.scenario.killer
    reported_kills = [
        (incident, kill) for incident in outcome.incidents for kill in incident["kills"]
    ]
    assert reported_kills, "no incident has a kill"
    assert {kill["killer"] for _, kill in reported_kills} == {killer}
    for _, kill in reported_kills:
        assert kill["pid"] is None or guest.get_exit_time(kill["pid"]), f"still alive: {kill}"

    pid, size_mb = find_first_victim(outcome)
    incident, kill = next((pair for pair in reported_kills if pair[1]["pid"] == pid), (None, None))
    assert kill, f"{pid} is not among {[kill for _, kill in reported_kills]}"
    reported_mb = (kill["memory_bytes"] or 0) / 2**20
    assert abs(reported_mb - size_mb) <= max(SIZE_TOLERANCE * size_mb, 8)
    assert CONCLUSION_KEYWORDS[killer] in incident["conclusion"]
    assert outcome.session.name in incident["conclusion"]

    later_texts = [
        f"{notification['title']} {notification['body']}"
        for notification in outcome.notifications
        if notification["at"] >= outcome.ended_at
    ]
    assert any("killed" in text for text in later_texts), later_texts


def find_first_victim(outcome):
    """Return the pid of the first killed process, and its MB in memory and swap."""
    samples = outcome.guest.list_entries("sample")
    baseline = [sample for sample in samples if sample["at"] <= outcome.started_at][-1]
    last_sample = [sample for sample in samples if sample["at"] <= outcome.ended_at][-1]
    swapped_mb = last_sample["swapped_mb"] - baseline["swapped_mb"]
    if kills := outcome.guest.kills:
        return kills[0].pid, kills[0].size_mb + swapped_mb
    [pid] = [pid for pid, name in outcome.culprits.items() if name == "hog"]
    peak_mb = max(sample["swapped_mb"] - sample["available_mb"] for sample in samples)
    return pid, peak_mb - (baseline["swapped_mb"] - baseline["available_mb"])
