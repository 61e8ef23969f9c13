"""Build the panels of the run report from stored records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedspim.report.charts import BLACK, BLUE, GREEN, GREY, ORANGE, PALETTE, PURPLE, SKY, VERMILION, Curve, Panel, Style
from fedspim.report.runs import FinishedRun, Run
from fedspim.storage.records import Curves

_LINE_STYLES = ("-", "--", "-.", ":")
_RAW_UPLOAD_STYLE = Style(GREY, "--")
_GAIN_LIMITS_DB = (-30, 2)


def get_curve_style(index: int, marker: str = "") -> Style:
    """Return the style of curve `index`. The line style changes each time that the colours repeat."""
    cycle, colour_index = divmod(index, len(PALETTE))
    return Style(PALETTE[colour_index], _LINE_STYLES[cycle % len(_LINE_STYLES)], marker)


def build_overhead_panel(runs: Sequence[Run]) -> Panel:
    """Plot each run's cumulative symbols against the round, with the raw upload for reference."""
    round_span = [1, max(2, *(len(run.rounds) - 1 for run in runs))]
    curves = [Curve("Raw upload", round_span, [count] * 2, _RAW_UPLOAD_STYLE) for count in _get_raw_upload(runs)]
    for index, run in enumerate(runs):
        rows = run.rounds[1:]
        symbols = [row.total_symbols for row in rows]
        curves.append(Curve(run.name, [row.round for row in rows], symbols, get_curve_style(index)))
    return Panel("", "Round", "Symbols sent so far", curves, "integer", "log")


def build_quality_panel(runs: Sequence[Run]) -> Panel:
    """Plot each run's round quality against its cumulative symbols, with the first run's baselines for reference."""
    curves = []
    for index, run in enumerate(runs):
        symbols = [row.total_symbols for row in run.rounds[1:] if row.round_quality is not None]
        qualities = [row.round_quality for row in run.rounds[1:] if row.round_quality is not None]
        style = get_curve_style(index)
        if len(set(symbols)) == 1:  # A centralized run sends everything before round 1, so plot only its last round.
            curves.append(Curve(run.name, symbols[-1:], qualities[-1:], Style(style.colour, "", "o")))
        else:
            curves.append(Curve(run.name, symbols, qualities, style))

    # With files, the round quality is a single-user figure, so the multi-user baselines do not apply.
    first = next((run for run in runs if isinstance(run, FinishedRun) and not run.summary.from_files), None)
    if first and (upload := first.baselines.smallest_upload) and upload.reached:
        star = Style(BLACK, "", "*")
        curves.append(Curve("Smallest centralized upload", [upload.total_symbols], [upload.quality], star))
    raw_upload = _get_raw_upload(runs)
    if first and first.baselines.fft_rule:
        x_values = [x for curve in curves for x in curve.x] + raw_upload
        x_span = [min(x_values), max(x_values)]
        level = [first.baselines.fft_rule.quality] * 2
        curves.append(Curve("FFT rule, which sends nothing", x_span, level, Style(BLACK, "-.")))
    y_values = [y for curve in curves for y in curve.y] or [0, 1]
    y_span = [min(y_values), max(y_values)]
    references = [Curve("Raw upload", [count] * 2, y_span, _RAW_UPLOAD_STYLE) for count in raw_upload]
    return Panel("", "Symbols sent so far", "Round quality (1 = model-based)", references + curves, "log")


def build_user_panels(runs: Sequence[Run]) -> list[Panel]:
    """Plot each user's percentage of the symbols and, if it was scored, its spectral efficiency."""
    symbol_curves = []
    rate_curves = []
    for index, run in enumerate(runs):
        if isinstance(run, FinishedRun):
            summary = run.summary
            style = replace(get_curve_style(index, "osd^v"[index % 5]), line="")
            # Offset the runs horizontally, so that equal values stay visible.
            x_offset = 0.6 * ((index + 0.5) / len(runs) - 0.5)
            x = [user + x_offset for user in range(run.settings.users)]
            percentages = [100 * symbols / summary.total_symbols for symbols in summary.symbols_by_user]
            symbol_curves.append(Curve(run.name, x, percentages, style))
            if summary.spectral_efficiency_by_user:
                rate_curves.append(Curve(run.name, x, summary.spectral_efficiency_by_user, style))
    curves_by_label = {"Share of the run's symbols (%)": symbol_curves, "Spectral efficiency (bit/s/Hz)": rate_curves}
    return [
        Panel("", "User", label, curves, "integer", y_limits=(0, 1.25 * max(max(curve.y) for curve in curves)))
        for label, curves in curves_by_label.items()
        if curves
    ]


def build_snr_panels(rates: Curves) -> list[Panel]:
    """Plot `rates` against the SNR, and their differences from the reference.

    The first curve is the model's, the second the reference's, and the others are baselines.
    """
    styles = [Style(BLUE, "-", "o"), Style(BLACK, "-", "+"), Style(VERMILION, "-.", "s"), Style(ORANGE, "--", "d")]
    styles += [Style((GREEN, PURPLE, SKY)[index % 3], ":", "^vx*"[index % 4]) for index in range(len(rates.y))]
    curves = [Curve(label, rates.x, y, style) for (label, y), style in zip(rates.y.items(), styles, strict=False)]
    differences = [
        replace(curve, y=[rate - reference_rate for rate, reference_rate in zip(curve.y, curves[1].y, strict=True)])
        for curve in curves
    ]
    return [
        Panel("", "SNR (dB)", "Spectral efficiency (bit/s/Hz)", curves),
        Panel("", "SNR (dB)", "Difference from model-based (bit/s/Hz)", differences),
    ]


def build_beam_pattern_panels(gains_by_user: Mapping[int, Curves]) -> list[Panel]:
    """Plot the precoder gain in dB against the angle of departure in degrees, in one panel per user."""
    styles = (Style(GREY), Style(BLUE, "--"))
    panels: list[Panel] = []
    for user, gains in gains_by_user.items():
        curves = [Curve(label, gains.x, y, style) for (label, y), style in zip(gains.y.items(), styles, strict=False)]
        y_label = "" if panels else "Gain of the best precoder (dB)"
        panels.append(Panel(f"User {user}", "Angle of departure (degrees)", y_label, curves, y_limits=_GAIN_LIMITS_DB))
    return panels


def _get_raw_upload(runs: Sequence[Run]) -> list[int]:
    """Return the first run's raw upload symbols in a list, which is empty if that run has logged no round."""
    return [row.raw_upload_symbols for row in runs[0].rounds[-1:]]
