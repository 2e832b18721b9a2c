import pytest

from irrlicht_tray.drawing import draw_row, draw_square
from irrlicht_tray.view import Glyph, IconState, StatusColour

both_shapes = pytest.mark.parametrize("draw", [draw_square, draw_row])


def make_working_state(count):
    return IconState(StatusColour.GREEN, (Glyph.WORKING,) * count)


def are_all_distinct(images):
    return len({image.tobytes() for image in images}) == len(images)


@both_shapes
def test_session_counts_are_distinguishable(draw):
    assert are_all_distinct([draw(make_working_state(count), 1) for count in range(31)])


@both_shapes
@pytest.mark.parametrize("count", [0, 1, 9, 30])
def test_status_colour_is_always_visible(draw, count):
    assert are_all_distinct(
        [
            draw(IconState(status_colour, make_working_state(count).glyphs), 1)
            for status_colour in StatusColour
        ]
    )


@both_shapes
@pytest.mark.parametrize("other_count", [0, 3, 8, 30])
def test_first_glyph_is_always_visible(draw, other_count):
    other_glyphs = (Glyph.READY,) * other_count
    assert are_all_distinct(
        [draw(IconState(StatusColour.GREEN, (first, *other_glyphs)), 1) for first in Glyph]
    )


def test_icon_width_is_bounded():
    assert {draw_square(make_working_state(count), 1).size for count in (0, 5, 500)} == {(22, 22)}
    two, eight, many = (draw_row(make_working_state(count), 1).width for count in (2, 8, 500))
    assert 22 < two < eight == many
