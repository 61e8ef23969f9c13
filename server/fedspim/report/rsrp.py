"""The report of runs that learned from RSRP: 3GPP's measures, their CDF, and a held-out pass as a heat map."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedspim.report.charts import BLACK, GREY, PURPLE, VERMILION, Curve, Panel, Style, open_figure
from fedspim.report.exports import encode_chart, encode_figure
from fedspim.report.panels import build_overhead_panel, get_curve_style
from fedspim.report.runs import FinishedRun, Run
from fedspim.storage.records import CDF_THRESHOLDS_DB, Accuracy, HeldOutPass, RsrpScheme

_BASELINE_STYLES = (Style(BLACK, "--", "s"), Style(GREY, "-.", "^"), Style(PURPLE, ":", "x"))
_MAX_CDF_DB = 6


def render_rsrp_sections(runs: Sequence[Run]) -> dict[str, Any]:
    """Return the values of rsrp.html. The baselines are those of the first finished run."""
    finished_runs = [run for run in runs if isinstance(run, FinishedRun)]
    baselines = finished_runs[0].baselines.rsrp_schemes if finished_runs else {}
    accuracies = {run.name: run.summary.accuracy if isinstance(run, FinishedRun) else None for run in runs}
    has_rounds = any(len(run.rounds) > 1 for run in runs)
    return {
        "baselines": baselines,
        "cdf_chart": encode_chart([build_cdf_panel(accuracies, baselines)]) if any(accuracies.values()) else None,
        "progress_chart": encode_chart([build_overhead_panel(runs), _build_top1_panel(runs)]) if has_rounds else None,
        "pass_charts": {
            run.name: encode_figure(draw_pass(run.baselines.held_out_pass))
            for run in finished_runs
            if run.baselines.held_out_pass
        },
    }


def build_cdf_panel(accuracies: Mapping[str, Accuracy | None], baselines: Mapping[str, RsrpScheme]) -> Panel:
    """Plot the CDF of the RSRP difference for each run that has one, and for `baselines`."""
    count = CDF_THRESHOLDS_DB.index(_MAX_CDF_DB) + 1
    entries = [
        (name, accuracy, get_curve_style(index, "o")) for index, (name, accuracy) in enumerate(accuracies.items())
    ]
    entries += [
        (label, scheme.accuracy, style)
        for (label, scheme), style in zip(baselines.items(), _BASELINE_STYLES, strict=False)
    ]
    curves = [
        Curve(label, CDF_THRESHOLDS_DB[:count], accuracy.rsrp_difference_cdf[:count], style)
        for label, accuracy, style in entries
        if accuracy
    ]
    return Panel("", "RSRP difference (dB)", "Share of held-out slots within it", curves, y_limits=(0, 1.02))


def _build_top1_panel(runs: Sequence[Run]) -> Panel:
    curves = []
    for index, run in enumerate(runs):
        points = [(row.round, row.top1) for row in run.rounds if row.top1 is not None]
        curves.append(Curve(run.name, [x for x, _ in points], [y for _, y in points], get_curve_style(index)))
    return Panel("", "Round", "Top-1 on a held-out sample", curves, "integer", y_limits=(0, 1))


@contextmanager
def draw_pass(held_out_pass: HeldOutPass) -> Iterator[Figure]:
    """Yield a heat map of each beam's RSRP by slot, with the measured beams and the predicted one on it."""
    measured = [(slot, beam) for slot, beams in enumerate(held_out_pass.measured_beams) for beam in beams]
    with open_figure(3.2, "constrained") as figure:
        axes = figure.subplots()
        raster = axes.imshow(-np.transpose(held_out_pass.gaps_db), aspect="auto", origin="lower", interpolation="none")
        slots, beams = np.transpose(measured)
        axes.scatter(slots, beams, s=7, c="white", edgecolors=BLACK, linewidths=0.3, label="Measured beams")
        axes.plot(held_out_pass.predicted_beams, color=VERMILION, linewidth=1.3, label="Predicted beam")
        axes.set(xlabel="Slot", ylabel="Beam")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.colorbar(raster, label="RSRP below the slot's best beam (dB)", pad=0.02)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        yield figure
