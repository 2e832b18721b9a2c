import pytest

from support.claude import ClaudeSession, make_prompt


@pytest.fixture
def session(daemon):
    """A working session that the daemon has bound to its process."""
    session = ClaudeSession(daemon).write(make_prompt())
    session.expect(state="working", pid=session.process.pid)
    return session
