"""Tests the agreement metric of the real-agent scenarios."""

import pytest

from support.agreement import Agreement, Sample

SCREENS = {"w": "working", "d": "done", ".": None}
CARDS = {"w": "working/tool", "d": "finished/turn_done", "?": "waiting/question"}


@pytest.mark.parametrize(
    ("screens", "cards", "period_s", "expected"),
    [
        pytest.param("wwdd", "wwdd", 0.5, (1, 1, 0), id="in step"),
        pytest.param("wwdd", "wwwd", 0.5, (1, 0.75, 0.5), id="one sample late"),
        pytest.param("wwdd", "wddd", 0.5, (1, 0.75, 0.5), id="one sample early"),
        pytest.param("wddd", "wwwd", 0.5, (0.75, 0.5, 1), id="two samples late"),
        pytest.param("wwdd", "ww?d", 0.5, (0.75, 0.75, 0.5), id="a third state at a change"),
        pytest.param("wwdd", "wwwd", 1.5, (0.7, 0.7, 1.5), id="samples far apart"),
        pytest.param("..wd", "??ww", 0.5, (1, 0.5, 0.5), id="loading adds no agreement"),
        pytest.param("..", "ww", 0.5, (0, 0, 0), id="nothing compared"),
    ],
)
def test_tolerance_is_one_sample(screens, cards, period_s, expected):
    pairs = enumerate(zip(screens, cards, strict=True))
    agreement = Agreement([Sample(i * period_s, "", SCREENS[s], CARDS[c]) for i, (s, c) in pairs])
    assert (agreement.share, agreement.same_instant_share, agreement.longest_s) == pytest.approx(
        expected
    )
