"""The notification rules, driven by the real session reducer."""

from datetime import datetime

import pytest

from irrlicht_daemon.config.schema import NotificationSettings
from irrlicht_daemon.notifications.session_rules import NotificationRules, is_in_quiet_hours
from irrlicht_ipc.models.usage import Quota
from support.claude import make_answer, make_prompt, make_tool_use
from support.events import get_notification_name


class FakeDisplay:
    """A fake display. It passes on each change immediately, and polls the rules only when due."""

    def __init__(self, scenario, **settings):
        self.scenario = scenario
        self.settings = NotificationSettings(**settings)
        self.rules = NotificationRules(scenario.now)
        self.displayed = {}
        self.posted = []
        for session in scenario.reducer.list_sessions(scenario.now):
            self.rules.update_session(session, scenario.now, self.settings.long_turn_seconds)
        self._wait = scenario.wait
        scenario._record_changes = self._on_events
        scenario.wait = self.wait

    def wait(self, seconds):
        end = self.scenario.now + seconds
        while (due_at := self.rules.get_next_due_time()) <= end:
            self._wait(max(0, due_at - self.scenario.now))
            due = self.rules.pop_due(self.scenario.now, self.settings)
            for event in self.rules.post_conditions(due, self.scenario.now):
                notification = event.notice
                self.displayed[notification.key] = notification
                self.posted.append((notification.title, notification.body))
        self._wait(end - self.scenario.now)
        self._withdraw()
        return self.posted

    def _on_events(self, events):
        for event in events:
            session = event.session
            if get_notification_name(event) == "session_deleted":
                self.rules.remove_session(session.session_id)
            else:
                self.rules.update_session(
                    session, self.scenario.now, self.settings.long_turn_seconds
                )
        self._withdraw()

    def _withdraw(self):
        for withdrawal in self.rules.pop_withdrawals():
            del self.displayed[withdrawal.key]


@pytest.fixture
def display(scenario):
    return FakeDisplay(scenario)


def start_turn(scenario, name="api"):
    return scenario.start_session(session_id=name, cwd=f"/code/{name}").send_hook(
        "UserPromptSubmit", prompt="Go"
    )


def request_permission(session, command="make", after_s=0.1):
    arguments = {"tool_name": "Bash", "tool_input": {"command": command}}
    return session.send_hook("PermissionRequest", after_s=after_s, **arguments)


def make_usage_record(tokens):
    return make_tool_use(usage={"input_tokens": tokens, "output_tokens": 0})


def test_question_notified_once_and_withdrawn(scenario, display):
    session = request_permission(start_turn(scenario))
    session.send_hook(
        "Notification", after_s=6, notification_type="permission_prompt", message="Hey"
    )
    assert display.wait(600) == [("Claude in api needs permission", "Bash: make")]
    session.send_hook("UserPromptSubmit")
    assert display.displayed == {}
    session.send_hook("Stop", last_assistant_message="Done. Shall I push?")
    assert display.wait(10)[1:] == [("Claude in api has a question", "Shall I push?")]


def test_next_prompt_replaces_notification(scenario, display):
    request_permission(request_permission(start_turn(scenario)), "make install", after_s=30)
    assert [body for _, body in display.wait(10)] == ["Bash: make", "Bash: make install"]
    assert len(display.displayed) == 1


def test_minor_events_are_not_notified(scenario, display):
    session = (
        request_permission(start_turn(scenario))
        .send_hook("UserPromptSubmit", after_s=1.5)
        .send_hook("Stop", after_s=100)
    )
    session.send_hook("UserPromptSubmit").send_hook("Interrupt", after_s=300)
    child = scenario.create_session(session_id="child", parent="api")
    child.write(make_prompt()).write(make_answer(), after_s=300).expect("finished", "turn_done")
    assert display.wait(60) == []


def test_long_turn_notified_with_background_process(scenario, display):
    start_turn(scenario).send_hook("Stop", after_s=300).report("shell").expect(
        "finished", "background"
    )
    assert display.wait(10) == [("Claude in api finished after 5 min", "Go")]


def test_long_turn_notified_after_immediate_exit(scenario, display):
    start_turn(scenario).send_hook("Stop", after_s=300).send_hook(
        "SessionEnd", after_s=0.2, reason="other"
    )
    assert display.wait(10) == [("Claude in api finished after 5 min", "Go")]
    display.wait(1000)
    assert display.displayed == {}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [("Claude in api failed", "overloaded")]), ({"when_failed": False}, [])],
)
def test_failure_notified_if_enabled(scenario, settings, expected):
    display = FakeDisplay(scenario, **settings)
    start_turn(scenario).send_hook("StopFailure", error="overloaded")
    assert display.wait(60) == expected


def test_burst_is_grouped(scenario, display):
    sessions = [start_turn(scenario, name) for name in "abcdefg"]
    for session in sessions:
        request_permission(session, after_s=0.3)
    [(title, body)] = display.wait(10)
    assert title == "7 sessions need you"
    assert body.splitlines()[3:] == ["Claude in d needs permission: Bash: make", "and 3 more"]
    [notification] = display.displayed.values()
    for session in sessions:
        assert (display.rules.get_click_target(notification), len(display.displayed)) == (
            session.id,
            1,
        )
        session.send_hook("UserPromptSubmit")
    assert (display.displayed, len(display.posted)) == ({}, 1)


def test_initial_state_is_not_notified(scenario):
    session = request_permission(start_turn(scenario))
    scenario.start_session(session_id="full", cwd="/code/full").write(
        make_prompt(), make_usage_record(190_000)
    )
    display = FakeDisplay(scenario)
    assert display.wait(60) == []
    request_permission(session.send_hook("UserPromptSubmit"))
    assert len(display.wait(10)) == 1


def test_system_sleep_causes_no_notification(scenario, display):
    busy = start_turn(scenario, "busy")
    request_permission(start_turn(scenario))
    scenario.now += 600
    display.rules.on_wake(600, scenario.now)
    busy.send_hook("Stop")
    assert display.wait(60) == []


def test_context_renotified_only_after_compaction(scenario, display):
    session = scenario.start_session().write(make_prompt())
    for tokens in (100_000, 162_000, 158_000, 170_000, 30_000):
        session.write(make_usage_record(tokens), after_s=10)
    assert (display.posted, display.displayed) == (
        [("Claude in api has used 81% of its context", "Run the tests")],
        {},
    )
    session.write(make_usage_record(180_000))
    assert len(display.wait(10)) == 2


def test_quota_notified_once_per_window(scenario, display):
    def report_quota(used_pct, resets_at, age_s=0):
        fields = {"adapter": "codex", "profile": None, "window": "weekly", "used_pct": used_pct}
        quota = Quota(**fields, resets_at=resets_at, reported_at=scenario.now - age_s)
        display.rules.update_quotas([quota], scenario.now)
        return display.wait(10)

    reset = scenario.now + 7200
    assert (
        report_quota(95, reset - 3600, age_s=5)
        == report_quota(96, reset - 3600)
        == report_quota(89, reset)
        == []
    )
    report_quota(91, reset)
    assert report_quota(97, reset + 30) == [
        ("Codex has used 91% of its weekly quota", "It resets in 1 h 59 min.")
    ]
    report_quota(3, reset + 7 * 86400)
    assert display.displayed == {}


@pytest.mark.parametrize(
    ("span", "expected_hours"),
    [("22:00-7:30", [0, 7, 22, 23]), ("12:00 – 22:00", [12]), ("7:00-7:00", [])],
)
def test_quiet_hours_may_cross_midnight(span, expected_hours):
    settings = NotificationSettings(quiet_hours=span)
    times = {hour: datetime(2026, 3, 2, hour).timestamp() for hour in (0, 7, 8, 12, 22, 23)}
    assert [
        hour for hour, timestamp in times.items() if is_in_quiet_hours(settings, timestamp)
    ] == expected_hours


def test_quiet_hours_conditions_are_discarded(scenario):
    hour = datetime.fromtimestamp(scenario.now).hour
    display = FakeDisplay(scenario, quiet_hours=f"{hour}:00-{(hour + 2) % 24}:00")
    request_permission(start_turn(scenario))
    assert display.wait(4 * 3600) == []
