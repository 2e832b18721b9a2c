"""Loading, validating and reloading the config file."""

import os
import re
import sys
import tomllib
from pathlib import Path

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from irrlicht_daemon import config
from irrlicht_daemon.config import live
from irrlicht_daemon.config.live import LiveConfig
from irrlicht_daemon.config.toml_file import parse
from irrlicht_daemon.core.bus import Bus
from support.sandbox import wait_until


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config.toml"


def test_missing_and_windows_encoded_files_load(path):
    assert config.load(path) == config.Config()
    path.write_bytes(b"\xef\xbb\xbf[ui]\r\neditor = 'zed'\r\n")
    assert config.load(path).ui.editor == "zed"
    path.write_text("[ui]", encoding="utf-16")
    with pytest.raises(config.ConfigError, match="Save it as UTF-8"):
        config.load(path)


@pytest.mark.parametrize(
    ("text", "key", "fix"),
    [
        ("[thresholds]\nmemory_warnig = 70", "thresholds.memory_warnig", "mean memory_warning?"),
        ("[UI]\neditor = 'zed'", "UI", "mean ui?"),
        ("memory_warning = 70", "memory_warning", "under [thresholds]"),
        ("[ui]\nzzz = 1", "ui.zzz", "use one of: show_menu_bar_icon"),
        ("[[ui]]\neditor = 'zed'", "ui", "Write it as [ui]"),
        ("[thresholds]\nswap_warning = '70%'", "swap_warning", "without quotes or a unit"),
        ("[thresholds]\nswap_warning = 70%", "swap_warning = 70%", "numbers as 80"),
        ("[thresholds]\nswap_critical = 170", "swap_critical", "less than or equal to 100"),
        ("[thresholds]\nload_warning = nan", "load_warning", "finite"),
        ("[thresholds]\nmemory_warning = 95", "memory_warning", "exceed memory_critical (90)"),
        ("[ui]\neditor = “zed”", "editor =", "straight quotes"),
        ("[ui]\nshow_costs = 'no'", "ui.show_costs", "true or false"),
        ("[ui]\neditor\xa0= 'zed'", "editor", "<no-break space>"),
        ("[agents.claude]", "claude is not an agent", "claude-code"),
        ("[agents.claude-code]\nfolders = '~/x'", "folders", "square brackets"),
        ("[agents.claude-code]\nfolders = ['$HOME/x']", "claude-code.folders,", '"~/"'),
        ("[models.gpt-5.5]\ninput = 1", "a name with a dot", '[models."gpt-5.5"]'),
        pytest.param(f"version = {'9' * 5000}", "not valid TOML", "digits", id="huge number"),
        pytest.param(f"a = {'[' * 5000}", "not valid TOML", "recursion", id="deep nesting"),
        pytest.param("#" * 2**21, "larger than", "1 MiB", id="huge file"),
    ],
)
def test_error_names_file_key_and_fix(path, text, key, fix):
    path.write_text(text)
    with pytest.raises(config.ConfigError) as raised:
        config.load(path)
    for part in (str(path), key, fix):
        assert part in str(raised.value)


def test_fifo_is_rejected_without_blocking(path):
    os.mkfifo(path)
    with pytest.raises(config.ConfigError, match="not a regular file"):
        config.load(path)


@given(st.integers(0, 120), st.integers(0, 10), st.text("[]{}=\"'.,#\\\n\r -019aé", max_size=6))
def test_corrupted_text_parses_or_names_file(start, length, replacement):
    text = '[ui]\neditor = "zed"\n[models."a.b"]\ninput = 1.5\n[agents.codex]\nfolders = ["~/é"]\n'
    try:
        result = parse(text[:start] + replacement + text[start + length :], Path("my.toml"))
    except config.ConfigError as error:
        result = str(error)
    assert isinstance(result, config.Config) or result.startswith("my.toml")


def test_documented_examples_are_valid():
    documentation = (Path(__file__).parents[3] / "docs/config.md").read_text()
    examples = re.findall(r"```toml\n(.*?)```", documentation, re.DOTALL)
    assert examples
    for example in examples:
        assert config.Config.model_validate(tomllib.loads(example)) != config.Config()


async def test_partial_save_keeps_active_config(path, nursery, autojump_clock):
    path.write_text("[ui]\neditor = 'zed'")
    settings = LiveConfig(path, config.load(path), Bus())
    path.write_text("")
    nursery.start_soon(settings.watch_file)
    await trio.sleep(live.DEBOUNCE_S / 2)
    assert settings.current.ui.editor == "zed"
    path.write_text("[ui]\neditor = 'subl'")
    await trio.sleep(2 * live.POLL_INTERVAL_S)
    assert settings.current.ui.editor == "subl"


def test_invalid_config_blocks_only_startup(sandbox):
    invalid_text = "[thresholds]\nmemory_warnig = 70"
    sandbox.configure(invalid_text)
    result = sandbox.run(sys.executable, "-m", "irrlicht_daemon")
    assert result.returncode == 1
    assert result.stderr.startswith(f"irrlicht: {sandbox.paths.config}: thresholds.memory_warnig")

    sandbox.configure("[thresholds]\nmemory_warning = 0.01\nmemory_critical = 0.02")
    sandbox.start_daemon()
    assert sandbox.call("health.get")["level"] == "critical"
    valid_config = sandbox.call("config.get")["config"]
    sandbox.configure(invalid_text)
    error = wait_until(lambda: sandbox.call("daemon.status")["config_error"])
    assert sandbox.call("config.get") == {"config": valid_config, "error": error}

    sandbox.configure("[thresholds]\nmemory_warning = 100\nmemory_critical = 100")
    wait_until(lambda: sandbox.call("health.get")["memory"]["level"] == "healthy")
    assert sandbox.call("config.get")["error"] is None
