import pytest

from irrlicht_daemon.system import programs
from irrlicht_daemon.system.programs import ProgramError


async def test_large_stdin_does_not_block():
    data = b"x" * 500_000
    assert await programs.run(["cat"], 20, stdin=data) == (0, data, "")
    assert await programs.run(["sh", "-c", "echo no >&2; exit 2"], 20, stdin=data) == (
        2,
        b"",
        "no\n",
    )


async def test_unbounded_output_requires_tail_bytes():
    script = ["sh", "-c", "head -c 3000000 /dev/zero; echo end >&2"]
    with pytest.raises(ProgramError, match="sh printed more than 1 MB"):
        await programs.run(script, 20)
    assert await programs.run(script, 20, tail_bytes=5) == (0, b"\0end\n", "")
    assert await programs.run(script, 20, tail_bytes=0) == (0, b"", "")


async def test_error_includes_stderr():
    with pytest.raises(ProgramError, match=r"^tool failed: No server$"):
        await programs.check_output(["sh", "-c", "echo No server. >&2; exit 1"], 20, "tool")
    with pytest.raises(ProgramError, match="absent did not start: No such file"):
        await programs.check_output(["/nowhere/absent"], 20)
