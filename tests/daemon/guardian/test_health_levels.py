import pytest

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.samples import MachineSampled
from irrlicht_daemon.guardian.rules.health_levels import compute_health


def build_health(memory_pct=10, swap_pct=0, load=1, swap_total=100):
    sample = MachineSampled(0, 100, 100 - memory_pct, swap_total, swap_pct, (load, 99, 99), 8)
    return compute_health(sample, Config())


@pytest.mark.parametrize(
    ("metrics", "level"),
    [
        ({"memory_pct": 79, "load": 9.9}, "healthy"),
        ({"memory_pct": 80}, "elevated"),
        ({"memory_pct": 90}, "critical"),
        ({"load": 10}, "elevated"),
        ({"load": 50}, "critical"),
        ({"memory_pct": 80, "swap_pct": 74}, "elevated"),
        ({"memory_pct": 80, "swap_pct": 75}, "critical"),
    ],
)
def test_level_thresholds(metrics, level):
    assert build_health(**metrics).level == level


def test_full_swap_affects_only_its_gauge():
    swaps = [build_health(swap_pct=pct).swap.level for pct in (49, 50, 75)]
    assert swaps == ["healthy", "elevated", "critical"]
    assert build_health(swap_pct=99).level == "healthy"


def test_no_swap_has_no_percentage():
    assert build_health(swap_total=0).swap.used_pct is None
