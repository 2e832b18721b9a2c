"""Claude Code, Codex and Gemini CLI wait side by side, and are all answered from outside."""

import json
import re
import subprocess

from playwright.sync_api import expect

from support.browser import connect_popover, launch_chromium
from support.model_server import Call, Reply
from support.model_server.tags import build_choice_call
from support.sandbox import WAIT_TIMEOUT_S, wait_until
from system.real_agents.clis import ClaudeCode, Codex, GeminiCli
from system.real_agents.test_codex import make_escalated_reply, set_replies
from system.real_agents.test_install import install

expect.set_options(timeout=WAIT_TIMEOUT_S * 1000)


def list_prompts(sandbox):
    return sandbox.call("prompts.list")["prompts"]


def list_queue(sandbox):
    return [
        (view["adapter"], view["need"]) for view in sandbox.get_sessions().values() if view["need"]
    ]


def wait_for_prompt(sandbox):
    (prompt,) = wait_until(lambda: list_prompts(sandbox))
    return prompt


def test_queue_is_cleared_by_keyboard_and_cli(daemon, tmux, model):
    claude, codex, gemini = (kind(tmux, model).start() for kind in (ClaudeCode, Codex, GeminiCli))
    directory = daemon.root / "project"

    def block_all_agents(word):
        set_replies(model, deploy=make_escalated_reply(f"touch {word}.txt"))
        claude.submit(f"{word} #question")
        codex.submit("deploy")
        wait_until(lambda: len(list_prompts(daemon)) == 1)
        gemini.submit(f"{word} #choose")
        wait_until(lambda: len(list_prompts(daemon)) == 2)
        assert list_queue(daemon) == [
            ("codex", "blocked"),
            ("gemini-cli", "blocked"),
            ("claude-code", "question"),
        ]
        return [view["session_id"] for view in daemon.get_sessions().values() if view["need"]]

    def wait_until_all_resumed(word):
        wait_until((directory / f"{word}.txt").exists)
        gemini.wait_for(rf"{word} #choose[\s\S]*→ Blue")
        claude.wait_for(rf"(?<!\{{)Heard {word}")
        wait_until(lambda: [need for _, need in list_queue(daemon)] == ["unseen"] * 3)

    ids = block_all_agents("first")
    with launch_chromium() as tab, connect_popover(tab, daemon) as popover:
        keys, views = popover.page.keyboard, [popover.get_card(name) for name in ids]
        expect(popover.get_button("Allow")).to_be_enabled()
        popover.notify("host.shown")
        expect(views[0].locator(".summary")).to_be_focused()
        popover.wait_until_armed(ids[0])
        keys.press("Control+Enter")
        expect(views[1].locator(".summary")).to_be_focused()
        expect(views[1].get_by_role("button", name="Blue")).to_be_enabled()
        popover.wait_until_armed(ids[1])
        keys.press("2")
        expect(views[2].locator(".summary")).to_be_focused()
        keys.press("Control+Enter")
        keys.type("yes #say{Heard first}")
        popover.wait_until_armed(ids[2])
        keys.press("Enter")
        popover.wait_for_relay()
        wait_until_all_resumed("first")
        for remaining_count in (3, 2, 1):
            expect(popover.page.locator("[data-need]")).to_have_count(remaining_count)
            expect(popover.page.locator("[data-need] [data-armed]")).to_be_visible()
            keys.press("Delete")
        expect(popover.page.locator("[data-need]")).to_have_count(0)

    ids = block_all_agents("second")
    assert "touch second.txt" in daemon.run("irrlicht", "approve", input="y\n").stdout
    assert "Answered Blue" in daemon.run("irrlicht", "answer", input="2\n").stdout
    assert daemon.run("irrlicht", "reply", ids[2], "yes #say{Heard second}").returncode == 0
    wait_until_all_resumed("second")
    for name in ids:
        assert daemon.run("irrlicht", "dismiss", name).returncode == 0
    assert list_queue(daemon) == []
    assert "user  Blue" in daemon.run("irrlicht", "tail", ids[1]).stdout


def test_reply_is_delivered_or_refused(daemon, cli, model):
    def send_reply(text):
        result = daemon.run("irrlicht", "reply", session, text)
        return result.stdout + result.stderr

    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    daemon.expect(session, state="finished", last_words="Answered first.", pid_proven=True)
    assert re.match("Typed|Sent", send_reply("two lines\nof it #say{Heard it.}")), (
        terminal.capture_screen()
    )
    terminal.wait_for(r"(?<!\{)Heard it\.")
    assert any("two lines\nof it" in item.request.prompt for item in model.exchanges)
    daemon.expect(session, state="finished", last_words="Heard it.")

    terminal.type("half a thought")
    result_text = send_reply("again")
    assert "is typed" in result_text or "'s server" in result_text
    assert "half a thought" in terminal.capture_screen()
    daemon.expect(session, state="finished")
    terminal.kill()
    daemon.expect(session, reason="exited")
    assert "exited" in send_reply("again")


def test_codex_edit_and_terminal_answer(daemon, tmux, model):
    cli = Codex(tmux, model)
    config = cli.home / ".codex/config.toml"
    config.write_text(config.read_text().replace("workspace-write", "read-only"))
    patch = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: a.txt\n+hello\n*** End Patch\nEND"
    edit, ask = (
        Reply(calls=[Call("exec_command", {"cmd": patch})]),
        Reply(calls=[build_choice_call("openai")]),
    )
    set_replies(model, edit=edit, ask=ask, deploy=make_escalated_reply("touch b.txt"))
    terminal = cli.start()
    terminal.submit("edit")
    prompt = wait_for_prompt(daemon)
    assert (prompt["is_diff"], prompt["body"].splitlines()[1:]) == (
        True,
        ["+++ a.txt", "@@ -0,0 +1,1 @@", "+hello"],
    )
    daemon.call("prompts.answer", prompt_id=prompt["prompt_id"], allow=False)
    daemon.expect(prompt["session_id"], state="finished")
    assert not (cli.cwd / "a.txt").exists()

    terminal.submit("deploy")
    assert wait_for_prompt(daemon)["body"] == "touch b.txt"
    terminal.press_until("Enter", "You approved")
    wait_until(lambda: not list_prompts(daemon))
    daemon.expect(prompt["session_id"], state="finished")

    terminal.press_until("BTab", r"Plan mode \(shift")
    terminal.submit("ask")
    wait_for_prompt(daemon)
    assert "Answered Blue" in daemon.run("irrlicht", "answer", input="2\n").stdout
    wait_until(lambda: "user  Blue" in daemon.run("irrlicht", "tail", prompt["session_id"]).stdout)


def test_gemini_edit_allowed_and_command_denied(daemon, tmux, model):
    cli = GeminiCli(tmux, model)
    set_replies(
        model, edit=Reply(calls=[Call("write_file", {"file_path": "a.txt", "content": "hello\n"})])
    )
    terminal = cli.start()
    terminal.submit("edit")
    assert "+hello" in wait_for_prompt(daemon)["body"]
    assert "Approved" in daemon.run("irrlicht", "approve", input="y\n").stdout
    terminal.wait_for("All done")
    assert (cli.cwd / "a.txt").read_text() == "hello\n"
    terminal.submit("then #shell{touch b.txt}")
    assert wait_for_prompt(daemon)["body"] == "touch b.txt"
    assert "Denied" in daemon.run("irrlicht", "deny", input="y\n").stdout
    terminal.wait_for("Request cancelled")
    assert not (cli.cwd / "b.txt").exists()


def test_claude_code_in_editor_is_approved(daemon, tmux, model):
    cli = ClaudeCode(tmux, model)
    (cli.home / ".claude").mkdir(exist_ok=True)
    install(cli, "--approve")
    streams = "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"
    argv = [cli.executable, *cli.options, *streams, "--permission-prompt-tool", "stdio"]
    env = daemon.env | cli.env | {"CLAUDE_CODE_ENTRYPOINT": "sdk-ts"}
    agent = daemon.spawn(
        argv, cwd=cli.cwd, env=env, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    )
    message = {"type": "user", "message": {"role": "user", "content": "go #shell{touch a.txt}"}}
    agent.stdin.write(json.dumps(message).encode() + b"\n")
    agent.stdin.flush()
    daemon.call("prompts.answer", prompt_id=wait_for_prompt(daemon)["prompt_id"])
    wait_until((cli.cwd / "a.txt").exists)
