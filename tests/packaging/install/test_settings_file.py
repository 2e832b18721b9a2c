"""Adding the managed entries to the text of a settings file, and removing them."""

import json
from copy import copy
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from irrlicht_daemon.agents.hook_settings import HookEvent
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_install import settings_entries
from irrlicht_install.errors import InstallError
from irrlicht_install.settings_file import SettingsFile

HOOK_PROGRAM = settings_entries.HookProgram(Path("/my apps/it's/irrlicht-hook"), {})
NEWEST = (99, 0, 0)
CLAUDE_CODE, CODEX, GEMINI_CLI = (AGENTS[name] for name in ("claude-code", "codex", "gemini-cli"))


def make_agent(*events):
    agent = copy(GEMINI_CLI)
    agent.hooks = replace(agent.hooks, events=events)
    return agent


# Three events keep the property test fast, and cover both present and absent lists.
AGENT = make_agent(*(HookEvent(name, (1,)) for name in ("A", "B", "C")))
HOOKS = settings_entries.build_hooks(AGENT, NEWEST, HOOK_PROGRAM)


def make_settings(content, agent=AGENT):
    return SettingsFile(
        agent, Path("s.json"), content.encode() if type(content) is str else content
    )


def install_entries(content, status_line=None):
    return make_settings(content).set_managed_entries(HOOKS, status_line, make_settings(content))


SCALARS = ["1.50", "-0", "1E+2", "null", "true", '"\\u00fc\\/ü"', '"// }, \\""', '"\\\\"']
GAPS = ["", "", " ", "\n", "\n  ", "\r\n\t", " \n\n    ", " // a, } \n ", '/* " ] */', "//\r\n"]
USER_GROUP = '{"hooks":[{"type":"command","command":"irrlicht-hook --agent gemini-cli"}]}'


@st.composite
def settings_files(draw):
    def draw_gap():
        return draw(st.sampled_from(GAPS))

    def draw_container(brackets, members):
        inside = ",".join(draw_gap() + member + draw_gap() for member in members) or draw_gap()
        return brackets[0] + inside + brackets[1]

    def draw_object(factories):
        keys = draw(st.lists(st.sampled_from(list(factories)), max_size=4))  # a key may repeat
        return draw_container(
            "{}", [f'"{key}"{draw_gap()}:{draw_gap()}{factories[key]()}' for key in keys]
        )

    def draw_scalar():
        return draw(st.sampled_from(SCALARS))

    def draw_groups():
        choices = st.sampled_from([USER_GROUP, '{"hooks": []}', "7"])
        return draw_container("[]", draw(st.lists(choices, max_size=2)))

    def draw_hooks():
        return draw_object(
            {"A": draw_groups, "\\u0042": draw_groups, "Other": draw_groups, "enabled": draw_scalar}
        )

    def draw_status_line():
        command = draw(st.sampled_from(['"a \'b\' \\"$c\\" # d"', '"\\u007e\\/x\\n\\ud800"']))
        return draw_container("{}", ['"type": "command"', f'"command":{draw_gap()}{command}'])

    root = draw_object(
        {"hooks": draw_hooks, "statusLine": draw_status_line, "ü": draw_scalar, "x": draw_groups}
    )
    return (draw(st.sampled_from(["", "\ufeff"])) + draw_gap() + root + draw_gap()).encode()


@settings(max_examples=200)
@given(settings_files(), st.sampled_from([None, HOOK_PROGRAM]))
@example(None, HOOK_PROGRAM)
@example(b"", None)
@example(b"\xef\xbb\xbf \r\n", HOOK_PROGRAM)
@example(b'{"hooks": { }}', None)
def test_uninstall_restores_exact_bytes(content, status_line):
    original = make_settings(content)
    merged = make_settings(install_entries(content, status_line))

    for event, handler in HOOKS:
        user_entry = original.parse().get(("hooks", event)) or []
        assert merged.parse().get(("hooks", event)) == [*user_entry, {"hooks": [handler]}]
    assert merged.set_managed_entries(HOOKS, status_line, original) == merged.content
    assert merged.remove_managed_entries(original) == content


@pytest.mark.parametrize(
    ("options", "newline"),
    [({"indent": 4}, "\n"), ({"indent": "\t"}, "\r\n"), ({}, ""), ({"separators": ",:"}, "")],
)
def test_entries_match_file_formatting(options, newline):
    def dump(value):
        return json.dumps(value, **options).replace("\n", newline).encode()

    merged = install_entries(dump({"a": 1, "hooks": {"A": [{"hooks": []}], "B": []}}), HOOK_PROGRAM)
    assert merged == dump(json.loads(merged))


def test_comment_stays_on_its_line():
    assert b'"a": 1, // why\n  "hooks"' in install_entries('{\n  "a": 1 // why\n}')


@pytest.mark.parametrize("rewrite", [{"indent": 2}, {"sort_keys": True}])
def test_user_hooks_survive_uninstall(rewrite):
    user_entry = {"type": "command", "command": "say done"}
    edited = json.loads(install_entries(None, HOOK_PROGRAM))
    edited["hooks"]["A"].append({"hooks": [user_entry]})
    edited["hooks"]["B"][0]["hooks"].insert(0, user_entry)
    edited["model"] = "opus"

    remaining = make_settings(json.dumps(edited, **rewrite)).remove_managed_entries(
        make_settings(None)
    )
    groups = [{"hooks": [user_entry]}]
    assert remaining.decode() == json.dumps(
        {"hooks": {"A": groups, "B": groups}, "model": "opus"}, **rewrite
    )


def test_line_comment_before_entry_is_preserved():
    command = json.dumps(HOOK_PROGRAM.format_command("--status-line"))
    edited = make_settings(f'{{"a": 1, // mine\n "statusLine": {{"command": {command}}}}}')
    remaining = make_settings(edited.remove_managed_entries(make_settings('{"a": 1}')))
    assert "// mine" in remaining.parse().text
    assert remaining.parse().get(()) == {"a": 1}


def test_moved_executable_replaces_entries():
    moved = settings_entries.HookProgram(Path("/new/irrlicht-hook"), {"IRRLICHT_HOME": "/a b"})
    original = '{"statusLine": {"command": "mine"}}'
    hooks = settings_entries.build_hooks(AGENT, NEWEST, moved)
    updated = make_settings(install_entries(original, HOOK_PROGRAM)).set_managed_entries(
        hooks, moved, make_settings(original)
    )
    assert updated == make_settings(original).set_managed_entries(
        hooks, moved, make_settings(original)
    )
    assert settings_entries.list_managed_programs(make_settings(updated).parse()) == {moved.program}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"a": 1,\n "b": }', "line 2: not valid JSON"),
        (b'{\n// note\n"a": 1}', "line 2: not valid JSON"),
        (b'{\n\n"a": "\xfc"}', "line 3: not UTF-8"),
        (b"\n[]", "line 2: the settings must be an object"),
        (b'{\n"hooks": []}', "line 2: hooks must be an object"),
        (b'{"hooks": {\n"Stop": null}}', "line 2: Stop must be a list"),
        (b'{\n"statusLine": "x"}', "line 2: statusLine has no command"),
        pytest.param(b"[" * 100_000, "line 1: ", id="deep"),
    ],
)
def test_invalid_file_error_has_line_number(content, cause):
    hooks = settings_entries.build_hooks(CLAUDE_CODE, None, HOOK_PROGRAM)
    with pytest.raises(InstallError, match=f"s.json, {cause}"):
        make_settings(content, CLAUDE_CODE).set_managed_entries(
            hooks, HOOK_PROGRAM, make_settings(None)
        )


def test_hooks_depend_on_agent_version():
    def get_hooks(agent, version):
        return dict(settings_entries.build_hooks(agent, version, HOOK_PROGRAM))

    assert get_hooks(CLAUDE_CODE, NEWEST)["Interrupt"]["async"]
    assert "async" not in get_hooks(CLAUDE_CODE, NEWEST)["SessionEnd"]
    assert "Interrupt" not in get_hooks(CLAUDE_CODE, (2, 1, 100))
    assert "Stop" in get_hooks(CLAUDE_CODE, None)
    assert "PermissionRequest" not in get_hooks(CLAUDE_CODE, None)
    assert get_hooks(CLAUDE_CODE, (1, 0, 0)) == {}
    assert "async" not in get_hooks(CODEX, None)["Stop"]
    assert get_hooks(GEMINI_CLI, None)["AfterAgent"]["timeout"] == 5000


def test_optional_event_adds_second_hook():
    optional_event = HookEvent(
        "A", (1,), blocks=True, timeout_s=60, arguments=("--wait",), option="approve"
    )
    agent = make_agent(*AGENT.hooks.events, optional_event)
    assert settings_entries.build_hooks(agent, NEWEST, HOOK_PROGRAM) == HOOKS
    selected_hooks = settings_entries.build_hooks(agent, NEWEST, HOOK_PROGRAM, {"approve"})
    merged = make_settings(
        make_settings(None).set_managed_entries(selected_hooks, None, make_settings(None))
    )
    assert len(merged.parse().get(("hooks", "A"))) == 2
    assert merged.set_managed_entries(HOOKS, None, make_settings(None)) == install_entries(None)
