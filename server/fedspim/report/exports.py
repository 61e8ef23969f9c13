"""Export charts and tables as files, and as self-contained HTML pages with embedded images."""

import base64
import csv
import io
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from importlib.resources import files
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from fedspim.core.versions import get_version_metadata
from fedspim.report.charts import Panel, draw_panels
from fedspim.report.text import describe_model_input, format_ratio

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_figure(directory: Path, name: str, panels: Sequence[Panel]) -> None:
    """Write `panels` to `directory` as NAME.png and NAME.pdf, and their data as NAME.csv."""
    with draw_panels(panels) as figure:
        figure.savefig(directory / f"{name}.png")
        figure.savefig(directory / f"{name}.pdf")
    write_csv(directory / f"{name}.csv", _iter_figure_rows(panels))


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write `rows` as UTF-8 with a byte order mark, which spreadsheets need to decode Greek letters."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(map(_escape_formula, row) for row in rows)


def render_template(template: str, **values: object) -> str:
    """Render the named Jinja template of this package, with HTML escaping of `values`."""
    loader = jinja2.FunctionLoader(lambda name: files("fedspim.report").joinpath(name).read_text(encoding="utf-8"))
    # A template is rendered once, so constant folding would cost more than it saves.
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, optimized=False
    )
    environment.filters |= {
        "model_input": describe_model_input,
        "thousands": "{:,}".format,
        "ratio": lambda numerator, denominator: format_ratio(numerator, denominator).replace("x", "×"),
    }
    return environment.get_template(template).render(version=get_version_metadata()["fedspim_version"], **values)


def encode_chart(panels: Sequence[Panel], height_inches: float = 2.7) -> str:
    """Return a chart of `panels` as an SVG data URI."""
    return encode_figure(draw_panels(panels, height_inches))


def encode_figure(figure_context: AbstractContextManager[Figure]) -> str:
    """Return the figure that `figure_context` yields as an SVG data URI."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # A run's name may be in a script that the font lacks. Its number and colour still identify it.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        with figure_context as figure:
            figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _escape_formula(cell: object) -> object:
    """Stop a spreadsheet from evaluating a label, which may come from a plugin or a directory name."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell


def _iter_figure_rows(panels: Sequence[Panel]) -> Iterator[Sequence[object]]:
    yield "panel", "curve", "x_quantity", "x", "y_quantity", "y", "interval"
    for panel in panels:
        y_label = panel.y_label or panels[0].y_label
        for curve in panel.curves:
            for index, (x, y) in enumerate(zip(curve.x, curve.y, strict=True)):
                if not math.isnan(x + y):  # NaN marks a gap in the line.
                    half_width = curve.interval[index] if curve.interval else ""
                    yield panel.title, curve.label, panel.x_label, x, y_label, y, half_width
