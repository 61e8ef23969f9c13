"""Line charts in one publication style, described by plain data that can also be exported as CSV."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cbook import is_math_text
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogLocator, MaxNLocator

# Okabe and Ito's colours, which colour-blind readers can distinguish. Markers distinguish curves in greyscale print.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
BLACK = "#000000"
GREY = "#707070"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)

_PAGE_WIDTH_INCHES = 7.16  # Two columns of an IEEE paper.
_POINTS_PER_INCH = 72
_RC_PARAMS = {
    "font.family": "STIXGeneral",
    "mathtext.fontset": "stix",
    **dict.fromkeys(("font.size", "axes.titlesize", "axes.labelsize", "xtick.labelsize", "ytick.labelsize"), 9),
    "axes.titley": 1,  # Automatic title placement measures every tick label again.
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "grid.color": "#E4E4E4",
    "grid.linewidth": 0.5,
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    "savefig.dpi": 220,
}
# Layout in points, as `tight_layout(pad=0.4, w_pad=1)` gives it for this font size.
_BORDER = 3.6
_PANEL_GAP = 9
_TICK_SPACE = 7  # A tick and the padding before its label
_LINE_HEIGHT = 9
_LABEL_PADDING = 4
_TITLE_SPACE = 13
_LEGEND_ROW_INCHES = 0.19
_LEGEND_GAP_INCHES = 0.08
_MAX_THREE_COLUMN_LABEL_LENGTH = 38


@dataclass(frozen=True)
class Style:
    """A curve's colour, line style and marker in matplotlib's notation. An empty `line` draws markers only."""

    colour: str
    line: str = "-"
    marker: str = ""


@dataclass(frozen=True)
class Curve:
    """A labelled series, with an optional confidence band. A NaN leaves a gap in the line."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    style: Style
    interval: Sequence[float] | None = None  # Half-widths of a symmetric band
    bounds: Sequence[tuple[float, float]] | None = None  # Lower and upper ends of an asymmetric band


@dataclass(frozen=True)
class Panel:
    """One pair of axes and its curves."""

    title: str
    x_label: str
    y_label: str
    curves: Sequence[Curve]
    x_scale: Literal["linear", "log", "integer", "log2"] = "linear"
    y_scale: Literal["linear", "log"] = "linear"
    y_limits: tuple[float | None, float | None] = (None, None)
    notes: dict[str, tuple[float, float]] = field(default_factory=dict)  # Annotations, as {text: (x, y)}


@contextmanager
def open_figure(height_inches: float, layout: Literal["none", "constrained"]) -> Iterator[Figure]:
    """Yield an empty figure of the page's width. Save it inside the block, where the style applies."""
    with matplotlib.rc_context(_RC_PARAMS):  # type: ignore[arg-type]
        # The stubs omit "none", which unlike None overrides a layout engine in the user's matplotlibrc.
        yield Figure(figsize=(_PAGE_WIDTH_INCHES, height_inches), layout=layout)  # type: ignore[arg-type]


@contextmanager
def draw_panels(panels: Sequence[Panel], height_inches: float = 2.7) -> Iterator[Figure]:
    """Yield a figure of `panels` side by side, above a shared legend that adds to `height_inches`."""
    labels = {curve.label for panel in panels for curve in panel.curves}
    column_count = 3 if max(map(len, labels)) <= _MAX_THREE_COLUMN_LABEL_LENGTH else 2
    legend_inches = _LEGEND_ROW_INCHES * math.ceil(len(labels) / column_count)
    with open_figure(height_inches + legend_inches, "none") as figure:
        handles: dict[str, Line2D] = {}
        for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            for curve in panel.curves:
                handles.setdefault(curve.label, _draw_curve(axes, curve))
            _configure_axes(axes, panel)
        legend = figure.legend(
            handles.values(),
            handles,
            loc="lower center",
            borderaxespad=0,
            ncols=column_count,
            frameon=False,
            columnspacing=1.2,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)  # A run's name may contain dollar signs.
        _set_margins(figure, (legend_inches + _LEGEND_GAP_INCHES) * _POINTS_PER_INCH)
        yield figure


def _draw_curve(axes: Axes, curve: Curve) -> Line2D:
    style = curve.style
    (line,) = axes.plot(
        curve.x,
        curve.y,
        color=style.colour,
        linestyle=style.line,
        linewidth=1.1,
        marker=style.marker,
        markersize=4.5 if style.line else 7,
        markerfacecolor="none" if style.line else style.colour,
        markeredgewidth=0.8,
        markevery=max(1, len(curve.x) // 12),
    )
    bounds = curve.bounds
    if not bounds and curve.interval:
        bounds = [(y - half_width, y + half_width) for y, half_width in zip(curve.y, curve.interval, strict=True)]
    if bounds:
        axes.fill_between(curve.x, *np.transpose(bounds), color=style.colour, alpha=0.18, linewidth=0)
    return line


def _configure_axes(axes: Axes, panel: Panel) -> None:
    for text, point in panel.notes.items():
        arrow = {"arrowstyle": "-", "linewidth": 0.6}
        axes.annotate(text, point, xytext=(0, -36), textcoords="offset points", ha="center", arrowprops=arrow)
    x_label = panel.x_label.replace("γ₁", r"$\gamma_1$")  # The font has no subscript digits.
    axes.set(title=panel.title, xlabel=x_label, ylabel=panel.y_label, yscale=panel.y_scale)
    if panel.x_scale == "integer":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    elif panel.x_scale == "log2":
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    elif panel.x_scale == "log":
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        if high > 3 * low:  # With more minor ticks, their labels would overlap.
            axes.xaxis.set_minor_locator(LogLocator(subs=(2, 5)))
    axes.set_ylim(*panel.y_limits)
    axes.grid(True)


def _set_margins(figure: Figure, legend_space: float) -> None:
    """Position the axes and their labels from the widths of the tick labels. All lengths are in points.

    matplotlib's layout engines take about as long as the drawing itself, since they measure every artist repeatedly.
    """
    height = figure.get_figheight() * _POINTS_PER_INCH
    x_label_offset = _TICK_SPACE + _LINE_HEIGHT + _LABEL_PADDING
    bottom = legend_space + _BORDER + _LINE_HEIGHT + x_label_offset
    top = _BORDER + _TITLE_SPACE if any(axes.get_title() for axes in figure.axes) else _LINE_HEIGHT / 2
    # The size of the axes determines their ticks, so the height is set before the y ticks are measured.
    figure.subplots_adjust(bottom=bottom / height, top=1 - top / height)
    y_label_offsets = []
    left_margins = []
    for axes in figure.axes:
        ticks_width = _TICK_SPACE + max(_measure_tick_labels(axes.yaxis).values(), default=0)
        y_label_offsets.append(ticks_width + _LABEL_PADDING)
        left_margins.append(ticks_width + (_LABEL_PADDING + _LINE_HEIGHT if axes.get_ylabel() else 0))
        if axes.yaxis.get_major_formatter().get_offset():  # A multiplier such as 1e9 is drawn above the axes.
            top = _BORDER + _TITLE_SPACE
            figure.subplots_adjust(top=1 - top / height)
    _set_side_margins(figure, left_margins, [0] * len(left_margins))
    axes_width = _set_side_margins(figure, left_margins, list(map(_measure_right_overhang, figure.axes)))
    for axes, y_label_offset in zip(figure.axes, y_label_offsets, strict=True):
        axes.xaxis.set_label_coords(0.5, -x_label_offset / (height - bottom - top))
        axes.yaxis.set_label_coords(-y_label_offset / axes_width, 0.5)


def _set_side_margins(figure: Figure, left_margins: Sequence[float], right_margins: Sequence[float]) -> float:
    """Space the axes evenly, with at least the given margins beside each. Return their common width in points."""
    width = figure.get_figwidth() * _POINTS_PER_INCH
    gap = _PANEL_GAP + max(map(sum, zip(right_margins, left_margins[1:], strict=False)), default=0)
    left = _BORDER + left_margins[0]
    right = _BORDER + right_margins[-1]
    axes_width = (width - left - right + gap) / len(figure.axes) - gap
    figure.subplots_adjust(left=left / width, right=1 - right / width, wspace=gap / axes_width)
    return axes_width


def _measure_right_overhang(axes: Axes) -> float:
    """Return how many points the x tick labels extend beyond the right edge of `axes`."""
    to_pixels = axes.get_xaxis_transform().transform
    points_per_pixel = _POINTS_PER_INCH / axes.figure.dpi
    overhangs = [
        label_width / 2 - (axes.bbox.x1 - to_pixels((x, 0))[0]) * points_per_pixel
        for x, label_width in _measure_tick_labels(axes.xaxis).items()
    ]
    return float(max([0, *overhangs]))


def _measure_tick_labels(axis: Axis) -> dict[float, float]:
    """Return the width in points of each visible tick label, by its data coordinate."""
    low, high = sorted(axis.get_view_interval())
    font = FontProperties()
    widths = {}
    for formatter, coordinates in (
        (axis.get_major_formatter(), list(axis.get_majorticklocs())),
        (axis.get_minor_formatter(), list(axis.get_minorticklocs())),
    ):
        for coordinate, label in zip(coordinates, formatter.format_ticks(coordinates), strict=True):
            if label and low <= coordinate <= high:
                widths[coordinate] = text_to_path.get_text_width_height_descent(label, font, is_math_text(label))[0]
    return widths
