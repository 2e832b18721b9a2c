"""What must hold for each agent, with no hooks installed."""

from dataclasses import asdict

from support.model_server.tags import AFTER_TOOL, HELD, QUESTION
from support.sandbox import wait_until


def test_state_from_launch_to_exit(daemon, cli, model):
    terminal = cli.start()
    (view,) = wait_until(
        lambda: [
            candidate
            for candidate in cli.get_session_views().values()
            if candidate["reason"] == "new"
        ]
    )
    assert (view["adapter"], view["state"]) == (cli.name, "finished")
    assert view["pid"] in terminal.get_pids()

    terminal.submit("first #hold")
    terminal.wait_for(HELD)
    session = cli.wait_for_session_id("first #hold")
    daemon.expect(session, state="working", pid=view["pid"])
    wait_until(lambda: list(cli.get_session_views()) == [session])

    model.release()
    served_model = model.list_turns("first #hold")[0].request.model
    daemon.expect(session, state="finished", reason="turn_done", model=served_model)

    cli.quit(terminal)
    daemon.expect(session, state="finished", reason="exited")


def test_escape_ends_turn(daemon, cli):
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    terminal.submit("second #hold")
    terminal.wait_for(HELD)
    daemon.expect(session, state="working")
    terminal.press("Escape")
    daemon.expect(session, state="finished", reason="interrupted")


def test_closing_question_waits(daemon, cli):
    terminal = cli.start()
    terminal.submit("first #question")
    session = cli.wait_for_session_id("first #question")
    daemon.expect(session, state="waiting", reason="question", question=QUESTION)


def test_totals_match_model_usage(daemon, cli, model):
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    terminal.submit("second #shell{ls}")
    terminal.wait_for(AFTER_TOOL)
    assert len(model.list_turns()) == 3
    last = model.list_turns()[-1].reply.usage
    context = last.input + last.cache_read + last.cache_write
    context += last.output if cli.name == "codex" else 0  # as its `/status` does
    daemon.expect(session, reason="turn_done", usage=asdict(model.sum_usage()), tokens_in=context)


def test_killed_agent_stops_working(daemon, cli):
    terminal = cli.start()
    terminal.submit("first #hold")
    terminal.wait_for(HELD)
    session = cli.wait_for_session_id("first #hold")
    daemon.expect(session, state="working")
    terminal.kill()
    daemon.expect(session, state="finished", reason="exited")


def test_resume_keeps_view_and_totals(daemon, cli, model):
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    cli.quit(terminal)
    daemon.expect(session, reason="exited")

    terminal = cli.resume(session)
    assert cli.run_turn(terminal, "second") == session
    view = daemon.expect(session, reason="turn_done", usage=asdict(model.sum_usage()))
    assert view["pid"] in terminal.get_pids()
    wait_until(lambda: list(cli.get_session_views()) == [session])


def test_fork_excludes_inherited_usage(daemon, cli, model):
    terminal = cli.start()
    original = cli.run_turn(terminal, "first")
    cli.quit(terminal)

    terminal = cli.fork(original)
    fork = cli.run_turn(terminal, "second")
    assert fork != original
    view = daemon.expect(fork, reason="turn_done", usage=asdict(model.sum_usage("second #say")))
    assert view["pid"] in terminal.get_pids()
    assert view["parent_session_id"] is None
    daemon.expect(original, reason="exited", usage=asdict(model.sum_usage("first #say")))


def test_rewind_keeps_usage(daemon, cli, model):
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    cli.run_turn(terminal, "second")
    daemon.expect(session, reason="turn_done", usage=asdict(model.sum_usage()))

    cli.rewind(terminal)
    # Each agent puts the undone prompt back in its input box.
    terminal.wait_for(r"\A(?![\s\S]*(?<!\{)Answered second)[\s\S]*second #say")
    terminal.press("C-e", "C-u")
    assert cli.run_turn(terminal, "third") == session
    assert "second #say" not in str(model.list_turns("third #say")[0].request.body)
    view = daemon.expect(session, reason="turn_done", usage=asdict(model.sum_usage()))
    assert view["pid"] in terminal.get_pids()
    assert list(cli.get_session_views()) == [session]


def test_headless_run(daemon, cli, model):
    process = cli.start_headless("first #hold")
    wait_until(model.list_turns, timeout_s=60)
    session = cli.wait_for_session_id("first #hold")
    daemon.expect(session, state="working")
    model.release()
    assert process.wait(60) == 0
    daemon.expect(session, state="finished", reason="exited", usage=asdict(model.sum_usage()))


def test_two_agents_in_one_directory(daemon, cli):
    def wait_for_listed_session(terminal, prompt):
        # By file, not by id: a starting Gemini CLI deletes its neighbour's transcript while that
        # has no prompt, and the neighbour writes it anew without the header that holds the id.
        terminal.submit(prompt)
        path = str(cli.wait_for_transcript(prompt))
        (session,) = wait_until(
            lambda: [
                key
                for key, view in cli.get_session_views().items()
                if view["transcript_path"] == path
            ]
        )
        return session

    older, newer = cli.start(), cli.start()
    # The newer one speaks first, so the order of the transcripts misleads.
    newer_view = wait_for_listed_session(newer, "first #say")
    older_view = wait_for_listed_session(older, "second #say")
    assert daemon.expect(newer_view, reason="turn_done")["pid"] in newer.get_pids()
    assert daemon.expect(older_view, reason="turn_done")["pid"] in older.get_pids()
    wait_until(lambda: set(cli.get_session_views()) == {older_view, newer_view})

    cli.quit(older)
    daemon.expect(older_view, reason="exited")
    daemon.expect(newer_view, reason="turn_done")


def test_agent_started_before_daemon(sandbox, cli, model):
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    terminal.submit("second #hold")
    terminal.wait_for(HELD)

    sandbox.start_daemon()
    sandbox.expect(session, state="working", usage=asdict(model.sum_usage("first #say")))
    model.release()
    view = sandbox.expect(session, reason="turn_done", usage=asdict(model.sum_usage()))
    assert view["pid"] in terminal.get_pids()
