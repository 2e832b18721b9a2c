from hypothesis import given
from hypothesis import strategies as st

from irrlicht_tray.geometry import Rect, compute_popover_frame


def test_centred_below_top_bar_icon():
    area = Rect(0, 24, 1920, 1056)
    assert compute_popover_frame(Rect(1000, 0, 24, 24), (400, 500), area) == Rect(812, 30, 400, 500)


def test_above_bottom_bar_on_second_screen():
    area = Rect(-1920, 0, 1920, 1040)
    assert compute_popover_frame(Rect(-30, 1040, 24, 40), (400, 500), area) == Rect(
        -406, 534, 400, 500
    )


positions = st.integers(-4000, 4000)
lengths = st.integers(100, 4000)
rects = st.builds(Rect, positions, positions, lengths, lengths)


@given(rects, st.tuples(lengths, lengths), rects)
def test_frame_stays_in_work_area(icon, size, area):
    frame = compute_popover_frame(icon, size, area)
    assert area.x <= frame.x < frame.x + frame.width <= area.x + area.width
    assert area.y <= frame.y < frame.y + frame.height <= area.y + area.height
