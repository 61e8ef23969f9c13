"""Present error rates against SNR as a text table, figures, a CSV file and an HTML report."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fedspim.config.groups import Settings
from fedspim.data.splits import ClientDatasets
from fedspim.radio.error_counts import ErrorRates
from fedspim.report.assumptions import describe_link_assumptions
from fedspim.report.charts import Curve, Panel, Style
from fedspim.report.exports import encode_chart, render_template, write_csv, write_figure
from fedspim.report.panels import get_curve_style
from fedspim.report.text import format_table
from fedspim.runs.reader import REPORT_FILE

_ERROR_KINDS = ("bit", "symbol", "index")
_MARKERS = "osd^vx+*"


class ErrorCurves(NamedTuple):
    snrs_db: list[float]
    by_scheme: dict[str, Sequence[ErrorRates]]  # By label, with one entry for each of `snrs_db`


def format_error_table(curves: ErrorCurves) -> str:
    """Return the bit error rates as text, with a row for each scheme and a column for each SNR."""
    header = ["Bit error rate", *(f"{snr_db:g} dB" for snr_db in curves.snrs_db)]
    return format_table([header, *([label, *cells] for label, cells in _format_bit_error_rates(curves).items())])


def write_error_report(
    output_directory: Path, curves: ErrorCurves, settings: Settings, client_datasets: ClientDatasets | None
) -> Path:
    """Write the figures, ber.csv and the HTML report, and return the path of the report."""
    error_panels = [_create_error_panel(curves, kind) for kind in _ERROR_KINDS]
    information_panels = [_create_information_panel(curves)]
    write_figure(output_directory, "error_rates", error_panels)
    write_figure(output_directory, "mutual_information", information_panels)
    write_csv(output_directory / "ber.csv", _iter_csv_rows(curves))
    from_files = client_datasets is not None
    has_file_estimates = any(dataset.truth is not None for dataset in client_datasets or [])
    snr_description = "Each SNR is that of a stream"
    page = render_template(
        "errors.html",
        settings=settings,
        snrs_db=curves.snrs_db,
        bit_error_rates=_format_bit_error_rates(curves),
        error_image=encode_chart(error_panels),
        information_image=encode_chart(information_panels),
        assumptions=describe_link_assumptions(
            settings, from_files, has_file_estimates, snr_description, settings.probes
        ),
    )
    report_path = output_directory / REPORT_FILE
    report_path.write_text(page, encoding="utf-8")
    return report_path


def _iter_csv_rows(curves: ErrorCurves) -> Iterator[list[object]]:
    rate_columns = [f"{kind}{suffix}" for kind in _ERROR_KINDS for suffix in ("", "_low", "_high")]
    yield ["scheme", "snr_db", *rate_columns, "mutual_information", "bits_per_use", "symbols"]
    for label, rates_by_snr in curves.by_scheme.items():
        for snr_db, rates in zip(curves.snrs_db, rates_by_snr, strict=True):
            row: list[object] = [label, snr_db]
            for kind in _ERROR_KINDS:
                row += [getattr(rates, kind), *getattr(rates, f"{kind}_interval")]
            yield [*row, rates.mutual_information, rates.bits_per_use, rates.symbols]


def _format_bit_error_rates(curves: ErrorCurves) -> dict[str, list[str]]:
    """Return each scheme's cells. Without any error, a cell gives the upper bound of the confidence interval."""
    return {
        label: [f"{rates.bit:.1e}" if rates.bit else f"<{rates.bit_interval[1]:.0e}" for rates in rates_by_snr]
        for label, rates_by_snr in curves.by_scheme.items()
    }


def _create_error_panel(curves: ErrorCurves, kind: str) -> Panel:
    """Plot the `kind` error rates on a logarithmic axis, where a rate of 0 becomes a gap in the curve."""
    lines = []
    for index, (label, rates_by_snr) in enumerate(curves.by_scheme.items()):
        values = [getattr(rates, kind) or math.nan for rates in rates_by_snr]
        bounds = [
            getattr(rates, f"{kind}_interval") if getattr(rates, kind) else (math.nan, math.nan)
            for rates in rates_by_snr
        ]
        lines.append(Curve(label, curves.snrs_db, values, _get_style(index), bounds=bounds))
    min_rate = min((y for line in lines for y in line.y if y > 0), default=1e-6)
    y_label = "Error rate" if kind == "bit" else ""
    return Panel(f"{kind.title()} errors", "SNR (dB)", y_label, lines, "linear", "log", (min_rate / 3, 1))


def _create_information_panel(curves: ErrorCurves) -> Panel:
    lines = [
        Curve(label, curves.snrs_db, [rates.mutual_information for rates in rates_by_snr], _get_style(index))
        for index, (label, rates_by_snr) in enumerate(curves.by_scheme.items())
    ]
    return Panel("", "SNR (dB)", "Mutual information (bits a use)", lines)


def _get_style(index: int) -> Style:
    return get_curve_style(index, _MARKERS[index % len(_MARKERS)])
