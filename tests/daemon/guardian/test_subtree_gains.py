import pytest

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.guardian.rules.process_tree import Process
from irrlicht_daemon.guardian.rules.subtree_gains import SubtreeGains

PARENT_NAMES = {"shell": None, "make": "shell", "cc": "make", "ld": "make"}


def build_gains(own_gains_by_name, **options):
    processes = {}
    for pid, (name, parent_name) in enumerate(PARENT_NAMES.items(), start=100):
        parent = processes.get(parent_name)
        processes[name] = Process(ProcessKey(pid, 1), parent, name, name, name, (name,))
    own_gains = {processes[name]: gain for name, gain in own_gains_by_name.items()}
    return SubtreeGains(list(processes.values()), own_gains, **options), processes["shell"]


def test_totals_include_descendants():
    gains, _ = build_gains({"make": 5, "cc": 30, "ld": -10})
    totals = {process.name: total for process, total in gains.totals.items()}
    assert totals == {"shell": 25, "make": 25, "cc": 30, "ld": -10}


@pytest.mark.parametrize(
    ("own_gains", "min_gain", "expected"),
    [
        ({"cc": 90, "ld": 10}, 70, ["shell", "make", "cc"]),
        ({"cc": 60, "ld": 40}, 70, ["shell", "make"]),
        ({"make": 60, "cc": 40}, 10, ["shell", "make"]),
        ({"cc": 50}, 70, ["shell"]),
    ],
)
def test_growth_path(own_gains, min_gain, expected):
    gains, root = build_gains(own_gains)
    path = gains.find_growth_path(root, lambda _parent, _child: min_gain)
    assert [process.name for process in path] == expected


@pytest.mark.parametrize(("prefer_newest", "expected"), [(False, "cc"), (True, "ld")])
def test_equal_siblings(prefer_newest, expected):
    gains, root = build_gains({"cc": 50, "ld": 50}, prefer_newest=prefer_newest)
    assert gains.find_growth_path(root, lambda _parent, _child: 50)[-1].name == expected
