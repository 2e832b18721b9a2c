"""Popover positioning. Coordinates span all screens, and the y axis points down."""

from typing import NamedTuple

MARGIN = 6


class Rect(NamedTuple):
    x: int
    y: int
    width: int
    height: int


TOP_RIGHT = Rect(2**15, 0, 0, 0)
"""The assumed bounds of an icon whose position is unknown. Most trays are at the top right."""


def compute_popover_frame(icon: Rect, size: tuple[int, int], work_area: Rect) -> Rect:
    """Return the frame of a popover of `size`, clamped to `work_area`.

    It is centred horizontally on `icon`, above or below it, whichever side has more space.
    """
    left = work_area.x + MARGIN
    top = work_area.y + MARGIN
    max_width = work_area.width - 2 * MARGIN
    max_height = work_area.height - 2 * MARGIN
    width = min(size[0], max_width)
    height = min(size[1], max_height)
    x = icon.x + (icon.width - width) // 2
    y = icon.y + icon.height + MARGIN if icon.y < top + max_height / 2 else icon.y - MARGIN - height
    return Rect(
        max(left, min(x, left + max_width - width)),
        max(top, min(y, top + max_height - height)),
        width,
        height,
    )
