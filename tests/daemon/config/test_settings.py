"""Changing one setting, in the file and through the socket."""

import stat

import pytest

from irrlicht_daemon import config
from irrlicht_daemon.config import toml_file
from irrlicht_ipc.protocol import RpcError

COMMENTED_CONFIG = '# Mine\n[ui]\neditor = "zed"  # for now\n\n[thresholds]\nload_warning = 4\n'


@pytest.fixture
def config_path(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(COMMENTED_CONFIG)
    return path


def test_change_keeps_comments_and_order(config_path):
    toml_file.write_setting(config_path, "ui.editor", "vim")
    assert config_path.read_text() == COMMENTED_CONFIG.replace("zed", "vim")


def test_none_restores_default(config_path):
    toml_file.write_setting(config_path, "thresholds.load_warning", None)
    assert config.load(config_path).thresholds.load_warning == 10


def test_model_name_may_contain_dots(config_path):
    toml_file.write_setting(config_path, "models.gpt-5.5.input", 2.5)
    assert config.load(config_path).models["gpt-5.5"].input == 2.5


def test_change_preserves_symlink_and_mode(config_path):
    config_path.chmod(0o640)
    link = config_path.with_name("link.toml")
    link.symlink_to(config_path)
    toml_file.write_setting(link, "ui.show_costs", False)
    assert link.is_symlink()
    assert not config.load(config_path).ui.show_costs
    assert stat.S_IMODE(config_path.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("key", "value", "hint"),
    [
        ("ui.editr", "vim", "Did you mean editor"),
        ("thresholds.memory_warning", 95, "must not exceed"),
        ("ui.editor.name", "vim", "cannot be"),
        ("editor", "vim", "section.key"),
        ("notification..push_urls", [], "section.key"),
    ],
)
def test_invalid_change_leaves_file_unchanged(config_path, key, value, hint):
    with pytest.raises(config.ConfigError, match=hint):
        toml_file.write_setting(config_path, key, value)
    assert config_path.read_text() == COMMENTED_CONFIG


def test_only_safety_settings_need_confirmation(daemon):
    assert (
        daemon.call("config.set", key="ui.editor", value="vim")["config"]["ui"]["editor"] == "vim"
    )

    key = "safety.require_confirmation"
    with pytest.raises(RpcError, match="needs a confirmation"):
        daemon.call("config.set", key=key, value=False)
    # A dry run, so that this daemon could not stop anything even in a crisis.
    proposal = daemon.call(
        "actions.propose", kind="change_setting", name="safety.dry_run", value=True
    )
    assert not daemon.call("config.get")["config"]["safety"]["dry_run"]
    assert daemon.call("actions.confirm", action_id=proposal["action_id"])["status"] == "done"
    assert daemon.call("config.get")["config"]["safety"]["dry_run"]
    assert "dry_run = true" in daemon.paths.config.read_text()


def test_url_password_is_redacted_for_clients(sandbox):
    address = "http://me:Zq81xW7v@localhost:8000"
    sandbox.configure(f'[graphiti]\nurl = "{address}"\n[telemetry]\nendpoint = "{address}"\n')
    sandbox.start_daemon()
    served_config = sandbox.call("config.get")["config"]
    redacted_url = "http://me:[redacted]@localhost:8000"
    assert (served_config["graphiti"]["url"], served_config["telemetry"]["endpoint"]) == (
        redacted_url,
        redacted_url,
    )
    assert config.load(sandbox.paths.config).graphiti.url == address
