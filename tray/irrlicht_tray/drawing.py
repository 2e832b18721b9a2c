"""Render the icon: session glyphs on a dark background, above a machine status strip.

The background gives every colour the same contrast on light and dark bars. Lengths are in points of
a 22-point bar. Straight edges lie on whole points, so that they stay sharp at 22 pixels.
"""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from irrlicht_tray.view import Glyph, IconState, StatusColour

HEIGHT_PT = 22
STRIP_PT = 3
GLYPH_AREA_PT = HEIGHT_PT - STRIP_PT
# A menu bar with a notch is likely to hide an item with more glyphs.
MAX_ROW_GLYPHS = 8
# Pillow draws without anti-aliasing, so the icon is supersampled.
CANVAS_PX_PER_PT = 8

BACKGROUND_COLOUR = "#23262d"
TEXT_COLOUR = "#f4f6fa"
STATUS_COLOURS = {
    StatusColour.GREEN: "#2fbf5b",
    StatusColour.AMBER: "#ffa500",
    StatusColour.RED: "#ff3b30",
    StatusColour.BLUE: "#2f8cff",
    StatusColour.GREY: "#8b9099",
}
GLYPH_COLOURS = {
    Glyph.WAITING: "#ffc531",
    Glyph.ERROR: "#ff6259",
    Glyph.WORKING: "#4fe07f",
    Glyph.FINISHED: "#dde3ec",
    Glyph.READY: "#aab1bd",
    Glyph.INCOMPLETE: "#ff9440",
}

Point = tuple[float, float]

# Maximum glyph count -> glyph centres and glyph size in the square icon.
GRIDS: dict[int, tuple[list[Point], float]] = {
    1: ([(11, 10)], 14),
    2: ([(6, 10), (16, 10)], 8),
    4: ([(x, y) for y in (5, 14) for x in (6, 16)], 8),
    6: ([(x, y) for y in (6, 14) for x in (4, 11, 18)], 6),
    9: ([(x, y) for y in (3.5, 9.5, 15.5) for x in (4.5, 10.5, 16.5)], 5),
}


def draw_square(icon_state: IconState, px_per_pt: int) -> Image.Image:
    """Render `icon_state` as a square image. Linux trays distort any other aspect ratio."""
    canvas = _Canvas(HEIGHT_PT, icon_state)
    glyph_count = len(icon_state.glyphs)
    if glyph_count == 0:
        canvas.draw_flame()
    elif glyph_count <= max(GRIDS):
        centres, size_pt = next(grid for capacity, grid in GRIDS.items() if glyph_count <= capacity)
        for glyph, centre in zip(icon_state.glyphs, centres, strict=False):
            canvas.draw_glyph(glyph, centre, size_pt)
    else:
        for glyph, x in zip(icon_state.glyphs, (4, 11, 18), strict=False):
            canvas.draw_glyph(glyph, (x, 5), 6)
        canvas.draw_text(_format_overflow_count(glyph_count - 3), (11, 17.5), 11)
    return canvas.downsample(px_per_pt)


def draw_row(icon_state: IconState, px_per_pt: int) -> Image.Image:
    """Render `icon_state` as a row whose width grows with the session count, for macOS."""
    glyph_count = len(icon_state.glyphs)
    if glyph_count <= 1:
        return draw_square(icon_state, px_per_pt)
    pitch_pt = 14
    margin_pt = 3
    canvas = _Canvas(min(glyph_count, MAX_ROW_GLYPHS) * pitch_pt + 2 * margin_pt, icon_state)
    visible_count = glyph_count if glyph_count <= MAX_ROW_GLYPHS else MAX_ROW_GLYPHS - 2
    for index, glyph in enumerate(icon_state.glyphs[:visible_count]):
        canvas.draw_glyph(glyph, (margin_pt + (index + 0.5) * pitch_pt, 9.5), 11)
    if visible_count < glyph_count:
        canvas.draw_text(
            _format_overflow_count(glyph_count - visible_count),
            (margin_pt + (visible_count + 1) * pitch_pt, 14),
            13,
        )
    return canvas.downsample(px_per_pt)


def _format_overflow_count(count: int) -> str:
    return f"+{count}" if count < 100 else "99+"


def _to_pixels(*lengths_pt: float) -> list[int]:
    return [round(length * CANVAS_PX_PER_PT) for length in lengths_pt]


class _Canvas:
    """A supersampled image with drawing methods that take lengths in points."""

    def __init__(self, width_pt: int, icon_state: IconState) -> None:
        width, height, field_height, radius = _to_pixels(width_pt, HEIGHT_PT, GLYPH_AREA_PT, 3.5)
        self._status_colour = STATUS_COLOURS[icon_state.status_colour]
        self._as_dots = icon_state.as_dots
        self._image = Image.new("RGB", (width, height), BACKGROUND_COLOUR)
        self._draw = ImageDraw.Draw(self._image)
        self._draw.rectangle((0, field_height, width, height), self._status_colour)
        self._alpha_mask = Image.new("L", (width, height))
        ImageDraw.Draw(self._alpha_mask).rounded_rectangle(
            (0, 0, width - 1, height - 1), radius, 255
        )

    def draw_glyph(self, glyph: Glyph, centre: Point, size_pt: float) -> None:
        x, y = centre
        radius = size_pt / 2
        colour = GLYPH_COLOURS[glyph]
        border_pt = max(0.8, size_pt / 9)

        def draw_path(*path: Point) -> None:
            points = [(x + dx * radius, y + dy * radius) for dx, dy in path]
            self._draw_polyline(points, max(1.2, size_pt / 5), colour)

        is_dot = self._as_dots and glyph is not Glyph.INCOMPLETE
        match Glyph.WORKING if is_dot else glyph:
            case Glyph.INCOMPLETE:
                self._draw_warning_sign(centre, radius + 0.5, colour)
            case Glyph.WAITING:
                # Inverted and larger than the other glyphs, since it is the most urgent.
                self._draw_disc(centre, radius + 0.25, colour)
                inner_radius = radius + 0.25 - border_pt
                self._draw.pieslice(
                    _to_pixels(
                        x - inner_radius, y - inner_radius, x + inner_radius, y + inner_radius
                    ),
                    270,
                    360,
                    BACKGROUND_COLOUR,
                )
            case Glyph.WORKING:
                self._draw_disc(centre, radius * 0.75, colour)
            case Glyph.READY:
                self._draw_disc(centre, radius * 0.9, colour)
                self._draw_disc(centre, radius * 0.9 - border_pt, BACKGROUND_COLOUR)
            case Glyph.FINISHED:
                draw_path((-0.78, 0.1), (-0.25, 0.65), (0.78, -0.62))
            case Glyph.ERROR:
                draw_path((-0.66, -0.66), (0.66, 0.66))
                draw_path((-0.66, 0.66), (0.66, -0.66))

    def draw_flame(self) -> None:
        """Draw the symbol for zero sessions: a flame in the machine status colour."""
        self._draw_disc((11, 12), 4.5, self._status_colour)
        self._draw.polygon(_to_pixels(7.1, 9.7, 12.5, 2, 15.3, 10.6), self._status_colour)
        self._draw_disc((11, 12.5), 1.9, BACKGROUND_COLOUR)

    def draw_text(self, text: str, baseline_centre: Point, size_pt: float) -> None:
        x, y, size, weight = _to_pixels(*baseline_centre, size_pt, 0.25)
        font = ImageFont.load_default(size)
        self._draw.text((x, y), text, TEXT_COLOUR, font, anchor="ms", stroke_width=weight)

    def downsample(self, px_per_pt: int) -> Image.Image:
        self._image.putalpha(self._alpha_mask)
        return self._image.reduce(CANVAS_PX_PER_PT // px_per_pt)

    def _draw_warning_sign(self, centre: Point, radius_pt: float, colour: str) -> None:
        """Draw a triangle with an exclamation mark cut out of it."""
        x, y = centre
        top = y - radius_pt
        bottom = y + 0.85 * radius_pt
        self._draw.polygon(_to_pixels(x, top, x + radius_pt, bottom, x - radius_pt, bottom), colour)
        width_pt = max(0.9, radius_pt / 4)
        self._draw_polyline(
            [(x, y - 0.3 * radius_pt), (x, y + 0.15 * radius_pt)], width_pt, BACKGROUND_COLOUR
        )
        self._draw_disc((x, y + 0.56 * radius_pt), 0.6 * width_pt, BACKGROUND_COLOUR)

    def _draw_polyline(self, points: Sequence[Point], width_pt: float, colour: str) -> None:
        (width_px,) = _to_pixels(width_pt)
        self._draw.line([px for point in points for px in _to_pixels(*point)], colour, width_px)
        for point in points:
            self._draw_disc(point, width_pt / 2, colour)

    def _draw_disc(self, centre: Point, radius_pt: float, colour: str) -> None:
        self._draw.circle(_to_pixels(*centre), radius_pt * CANVAS_PX_PER_PT - 0.5, colour)
