"""Scenarios for the advisor in a real daemon, with a real provider and a fake model server."""

import json
import sys
import time

import psutil

from daemon.advisor.harness import build_diagnosis_json
from support.claude import ClaudeSession, make_prompt
from support.model_server import Call, Reply, Usage
from support.sandbox import wait_until

WAIT_TIMEOUT_S = 60
KEY = "dummy-key"
ALWAYS_WARNING = """
[general]
check_interval_seconds = 0.1
[thresholds]
memory_warning = 0.01
memory_critical = 100
swap_critical = 100
load_critical = 1e6
[detection]
consecutive_breaches = 1
disk_free_critical_gb = 0
"""
"""A config under which any machine has a warning, and none a critical alert."""
NEVER_WARNING = "[detection]\nconsecutive_breaches = 1000\n"


def start_advisor_daemon(
    sandbox, model, provider, config=NEVER_WARNING, intelligence="enabled = true"
):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
    }
    (sandbox.home / ".gemini").mkdir()
    (sandbox.home / ".gemini/settings.json").write_text(json.dumps(settings))
    sandbox.env |= {
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "GOOGLE_GEMINI_BASE_URL": model.url,
        "GEMINI_API_KEY": KEY,
        "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
    }
    sandbox.configure(
        f"{config}\n[notification]\nenabled = false\n[intelligence]\n{intelligence}\n"
        f'primary_provider = "{provider}"\npremium_provider = "{provider}"\n'
    )
    sandbox.start_daemon()


def wait_for_last_message(sandbox, condition=lambda message: message["done"]):
    """Wait until the last chat message satisfies `condition`, and return it."""

    def get_matching_message():
        message = sandbox.call("chat.history")["messages"][-1]
        return condition(message) and message

    return wait_until(get_matching_message, WAIT_TIMEOUT_S)


def ask(sandbox, text, **subject):
    sandbox.call("chat.send", text=text, **subject)
    return wait_for_last_message(sandbox)


def list_provider_processes(sandbox):
    children = psutil.Process(sandbox.daemon_process.pid).children()
    workers = [child for child in children if "providers.worker" in " ".join(child.cmdline())]
    return [process for worker in workers for process in (worker, *worker.children(recursive=True))]


def check_streaming_and_budget(sandbox, model, provider):
    budget = "[budget]\ndaily_limit_cents = 2\nfree_requests_per_day = 1"
    budget += f"\nreset_hour_utc = {(time.gmtime().tm_hour + 12) % 24}"  # not during the test
    start_advisor_daemon(sandbox, model, provider, NEVER_WARNING + budget)
    session = ClaudeSession(sandbox, "shop").write(make_prompt("Plan for Tuesday"))
    session_id = session.expect(pid=session.process.pid)["session_id"]
    model.queue(Reply("**Node** holds most.", hold=True, usage=Usage(input=20_000, output=10)))
    sandbox.call("chat.send", text="What is it up to?", session_id=session_id)
    assert not wait_for_last_message(sandbox, lambda message: message["text"] or message["done"])[
        "done"
    ]
    assert sandbox.call("advisor.status")["busy"]
    assert list(sandbox.get_sessions()) == [session_id]
    model.release()
    answer = wait_for_last_message(sandbox)
    assert (answer["text"], answer["answered_by"]) == ("**Node** holds most.", provider)
    assert "Plan for Tuesday" in model.exchanges[0].request.prompt

    sandbox.kill_daemon()
    sandbox.start_daemon()
    answer = ask(sandbox, "What uses memory?")
    assert (answer["answered_by"], len(model.exchanges)) == ("measurements", 1)
    assert ("2 cents are spent" if provider == "claude" else "free requests") in answer["problem"]
    assert sandbox.call("leftovers.list")["leftovers"] == []


def check_escalation_to_stop(sandbox, model, provider):
    offender = sandbox.spawn(
        [sys.executable, "-c", "import time; x = b'x' * 2**27; time.sleep(300)"]
    )
    wait_until(lambda: psutil.Process(offender.pid).memory_info().rss > 2**27)
    model.queue(
        Reply(build_diagnosis_json("investigate")), Reply(build_diagnosis_json(stop=offender.pid))
    )
    start_advisor_daemon(sandbox, model, provider, ALWAYS_WARNING)

    def get_both_diagnoses():
        status = sandbox.call("advisor.status")
        assert not status["problems"]
        return status["diagnoses"][1:] and status["diagnoses"]

    second, first = wait_until(get_both_diagnoses, WAIT_TIMEOUT_S)
    assert (first["tier"], second["tier"], second["provider"]) == (1, 2, provider)
    assert [exchange.request.tools for exchange in model.exchanges] == [[], []]
    assert "Memory map of pid" in model.exchanges[1].request.prompt
    (action,) = sandbox.call("actions.list")["actions"]
    assert action["action_id"] == second["suggestions"][0]["action_id"]
    assert (action["proposed_by"], offender.poll()) == ("advisor", None)
    assert sandbox.call("actions.confirm", action_id=action["action_id"])["status"] == "done"
    assert offender.wait(10) < 0


def check_tool_denial(sandbox, model, provider):
    """Check that Claude asks despite the user's allow rule, and that Gemini has no tools."""
    (sandbox.home / ".claude").mkdir()
    (sandbox.home / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash"]}}')
    start_advisor_daemon(sandbox, model, provider)
    marker_file = sandbox.root / "mark"
    shell = "Bash" if provider == "claude" else "run_shell_command"
    model.queue(
        Reply(calls=[Call(shell, {"command": f"touch {marker_file}"})]), Reply("I may not.")
    )
    sandbox.call("chat.send", text="Leave a mark")
    if provider == "claude":
        (request,) = wait_until(
            lambda: sandbox.call("advisor.status")["tool_requests"], WAIT_TIMEOUT_S
        )
        assert str(marker_file) in request["arguments"]
        sandbox.call("advisor.permit", request_id=request["request_id"], allow=False)
    assert wait_for_last_message(sandbox)["text"] == "I may not."
    assert not marker_file.exists()


def check_rate_limit_fallback(sandbox, model, provider):
    start_advisor_daemon(sandbox, model, provider)
    model.script = lambda _: Reply("Slow down", status=429)
    answer = ask(sandbox, "What uses memory?")
    assert (answer["answered_by"], answer["text"][:12]) == ("measurements", "Memory is at")
    assert "rate limit" in answer["problem"]


def check_cancel_on_disable(sandbox, model, provider):
    start_advisor_daemon(sandbox, model, provider)
    model.script = lambda _: Reply("Too late", hang=True)
    sandbox.call("chat.send", text="Why?")
    wait_until(lambda: model.exchanges, WAIT_TIMEOUT_S)
    running = list_provider_processes(sandbox)
    sandbox.call("config.set", key="intelligence.enabled", value=False)
    assert wait_for_last_message(sandbox)["problem"] == "The advisor was turned off."
    assert len(running) >= 2
    wait_until(lambda: not any(process.is_running() for process in running))


def check_timeout(sandbox, model, provider):
    start_advisor_daemon(
        sandbox, model, provider, intelligence="enabled = true\ntimeout_seconds = 25"
    )
    model.script = lambda _: Reply("Too late", hang=True)
    assert "did not finish within 25 s" in ask(sandbox, "Why?")["problem"]
    assert (len(model.exchanges), list_provider_processes(sandbox)) == (1, [])


FAST_SCENARIOS = [
    check_streaming_and_budget,
    check_escalation_to_stop,
    check_tool_denial,
    check_rate_limit_fallback,
    check_cancel_on_disable,
]
