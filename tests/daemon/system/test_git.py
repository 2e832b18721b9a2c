from irrlicht_daemon.core.checkout import Checkout
from irrlicht_daemon.system.git import resolve_checkout
from support.claude import ClaudeSession, make_prompt


def run_git(sandbox, *arguments):
    result = sandbox.run(
        "git", "-c", "user.name=t", "-c", "user.email=t@t", *arguments, cwd=sandbox.root
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def create_repository(sandbox):
    run_git(sandbox, "init", "-b", "feature/ü", "shop")
    run_git(sandbox, "-C", "shop", "commit", "--allow-empty", "-m", "Start")


def test_worktrees_group_under_their_repository(daemon):
    create_repository(daemon)
    run_git(daemon, "-C", "shop", "worktree", "add", "-b", "worktree-fix", "../elsewhere")
    for directory, branch in (("shop/src", "feature/ü"), ("elsewhere", "fix")):
        session = ClaudeSession(daemon, directory, process=False).write(make_prompt())
        session.expect(project="shop", branch=branch)


def test_bare_detached_and_missing_repositories(sandbox, monkeypatch):
    create_repository(sandbox)
    run_git(sandbox, "clone", "--bare", "shop", "store.git")
    run_git(sandbox, "-C", "store.git", "worktree", "add", "--detach", "../tree")
    commit = run_git(sandbox, "-C", "tree", "rev-parse", "HEAD")
    store, missing = (str(sandbox.root.resolve() / name) for name in ("store.git", "gone"))
    assert resolve_checkout(str(sandbox.root / "tree")) == Checkout("store", commit[:7], store)
    assert resolve_checkout(str(sandbox.root / "gone")) == Checkout("gone", None, missing)
    monkeypatch.chdir(sandbox.root / "shop")
    assert resolve_checkout("relative") == Checkout("relative", None)


def test_same_named_projects_are_distinguished(daemon):
    work, oss = (ClaudeSession(daemon, name, process=False) for name in ("work/shop", "oss/shop"))
    work.write(make_prompt()).expect(project="shop")
    oss.write(make_prompt()).expect(project="oss/shop")
    work.write(make_prompt(cwd=str(work.cwd / "src")))
    work.expect(cwd=str(work.cwd / "src"), project="work/shop")
