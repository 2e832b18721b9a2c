import pytest

from irrlicht_cli import programs
from support.sandbox import wait_until


@pytest.fixture
def irrlicht(sandbox):
    """A function that runs `irrlicht` to completion. Teardown kills any daemon."""

    def run(*arguments, **options):
        result = sandbox.run("irrlicht", *arguments, **options)
        assert "Traceback" not in result.stderr
        return result

    yield run
    process = programs.make_daemon_program(sandbox.paths).find_process()
    if process:
        process.kill()


class RunningCommand:
    """A command that keeps running, with its output in files."""

    def __init__(self, sandbox, arguments):
        self._stdout_path = sandbox.root / "stdout"
        self._stderr_path = sandbox.root / "stderr"
        with self._stdout_path.open("w") as stdout, self._stderr_path.open("w") as stderr:
            self.process = sandbox.spawn(["irrlicht", *arguments], stdout=stdout, stderr=stderr)

    @property
    def stdout(self):
        return self._stdout_path.read_text()

    @property
    def stderr(self):
        return self._stderr_path.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.stdout + self.stderr)


@pytest.fixture
def background_command(sandbox):
    return lambda *arguments: RunningCommand(sandbox, arguments)
