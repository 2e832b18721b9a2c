import json
from urllib.parse import parse_qs, urlsplit

import pytest

from irrlicht_daemon.incidents.archive import Archive
from support.sandbox import wait_until
from support.stored_incidents import make_incident


@pytest.fixture
def read_sent(sandbox):
    """A function that returns the input of the fake gh and the fake browser."""
    archive = Archive(sandbox.paths.state / "incidents")
    archive.put(make_incident("leak", "-x $(id)"))
    archive.put(make_incident("other", "unheard-of"))
    archive.put(make_incident("calm", held_mb=[4000] * 30))
    sandbox.configure('[reports.repositories]\n"-x $(id)" = "some/where"')
    log = sandbox.root / "sent"
    log.touch()
    log_command = f'printf "%s\\n" "$@" >> {log}'
    sandbox.install_program(
        "gh", f"{log_command}; cat >> {log}; echo https://github.com/some/where/issues/7"
    )
    sandbox.env |= {
        "BROWSER": str(sandbox.install_program("browser", log_command)),
        "DISPLAY": ":none",
    }
    sandbox.start_daemon()
    return log.read_text


def test_nothing_is_sent_without_confirmation(irrlicht, read_sent):
    for arguments, answer in ((["--gh"], "\n"), ([], "")):
        result = irrlicht("report", "le", *arguments, input=answer)
        assert (result.returncode, "### Memory timeline" in result.stdout) == (1, True)
    assert irrlicht("report", "leak", "--print", input="y\n").returncode == 0

    assert "grew by only 0 MB" in irrlicht("report", "calm", input="y\n").stderr
    assert "--repo OWNER/NAME" in irrlicht("report", "other", input="y\n").stderr
    assert irrlicht("report", "leak", "--repo", "a/b?x", input="y\n").returncode == 2
    assert read_sent() == ""


def test_browser_receives_displayed_draft(sandbox, irrlicht, read_sent):
    result = irrlicht("report", "other", "--repo", "else/where", input="y\n")
    url = urlsplit(wait_until(read_sent).strip())
    assert (url.netloc, url.path) == ("github.com", "/else/where/issues/new")
    (title,), (body,) = parse_qs(url.query).values()
    assert result.stdout.strip() == f"# {title}\n\n{body}"

    sandbox.env["SSH_CONNECTION"] = "1"
    link = irrlicht("report", "leak", input="y\n").stdout.split()[-1]
    assert link == sandbox.call("incidents.draft", incident_id="leak")["url"]
    assert link not in read_sent()


def test_gh_receives_draft(sandbox, irrlicht, read_sent):
    draft = json.loads(irrlicht("report", "leak", "--json").stdout)
    assert irrlicht("report", "leak", "--gh", input="y\n").stdout.endswith("/issues/7\n")
    arguments = ["issue", "create", "--repo=github.com/some/where", f"--title={draft['title']}"]
    assert read_sent() == "\n".join([*arguments, "--body-file=-", draft["body"]])

    sandbox.install_program("gh", "echo 'Please run: gh auth login' >&2; exit 4")
    failed = irrlicht("report", "leak", "--gh", input="y\n")
    assert (failed.returncode, "gh auth login" in failed.stderr) == (1, True)
