import sys
from contextlib import closing

from daemon.agents.test_opencode import Database


def test_database_counts_its_sessions(sandbox):
    database = Database(sandbox)
    with closing(database.connection):
        for session_id in ("ses_a", "ses_b", "ses_c"):
            database.insert_row("session", session_id, *database.session[1:])
        check = "from irrlicht_daemon import selftest; print(*selftest.check_transcripts())"
        assert "opencode: 3 readable" in sandbox.run(sys.executable, "-c", check).stdout
