"""Train the runs of a sweep, and write its CSV table, its figures and its report."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from fedspim.config.source import DataSource
from fedspim.core.console import suppress_logging
from fedspim.core.errors import FedspimError, describe_error
from fedspim.evaluation.schemes import get_plugin_schemes
from fedspim.report.charts import Curve, Panel
from fedspim.report.exports import encode_chart, render_template, write_csv, write_figure
from fedspim.report.panels import get_curve_style
from fedspim.runs.reader import REPORT_FILE
from fedspim.runs.writer import create_results_directory
from fedspim.storage.records import Summary
from fedspim.tasks.factory import create_task, get_task_class, load_task_data
from fedspim.workflows.in_process import record_in_process
from fedspim.workflows.sweep.grid import SweepPoint
from fedspim.workflows.workers import ProgressLogger, create_worker_pool

logger = logging.getLogger(__name__)

_SUMMARY_COLUMNS = (
    "rounds", "total_symbols", "total_bytes", "quality", "quality_interval", "recovery", "spectral_efficiency",
    "learned", "fifth_percentile", "net_spectral_efficiency", "seen_quality", "held_out_quality", "airtime_seconds",
    "top1", "top3", "within_1db", "rsrp_difference_db", "beams_per_slot",
)  # fmt: skip
_MARKERS = "osd^vx+"
_METRIC_LABELS = {
    "quality": "Quality (1 = model-based)",
    "held_out_quality": "Held-out quality (1 = the best beam)",
    "top1": "Top-1",
}


@dataclass(frozen=True)
class SweepRun:
    """One run of a sweep. It has a `summary` if it finished, and otherwise an `error`."""

    name: str  # Its directory, relative to the sweep's
    point: SweepPoint
    summary: Summary | None = None
    plugin_qualities: dict[str, float] = field(default_factory=dict)  # By scheme name, on the run's test trials
    error: str | None = None


class SweepResult(NamedTuple):
    runs: list[SweepRun]
    report_path: Path


type _Curves = dict[str, dict[str, list[SweepRun]]]  # One chart's finished runs by curve and step, one for each seed


def run_sweep(points: Sequence[SweepPoint], source: DataSource | None, output_directory: Path | None) -> SweepResult:
    """Train one run for each of `points`, and write the sweep's files. A run that fails does not stop the others.

    Each run trains in one process, which gives the same model and symbol counts as a networked run.
    """
    output_directory = create_results_directory(points[0].settings, output_directory, "_sweep")
    logger.info(f"Making {len(points):,} runs. Writing to {output_directory}")
    digit_count = len(str(len(points)))
    with create_worker_pool(ProgressLogger(len(points))) as submit:
        futures = []
        for number, point in enumerate(points, start=1):
            name = f"runs/{number:0{digit_count}}"
            description = f"{point.chart}, {point.curve}, {point.step}, seed {point.settings.seed}"
            futures.append(submit(description, _train_run, name, point, source, output_directory))
        runs = [future.result() for future in futures]

    plugin_labels = {
        name: scheme.label
        for name, scheme in get_plugin_schemes(True).items()
        if all(name in run.plugin_qualities for run in runs if run.summary)
    }
    _write_table(output_directory / "sweep.csv", runs, plugin_labels)
    return SweepResult(runs, _write_report(output_directory, runs, plugin_labels))


def _train_run(name: str, point: SweepPoint, source: DataSource | None, output_directory: Path) -> SweepRun:
    settings = point.settings
    try:
        with suppress_logging():
            client_datasets = load_task_data(source, settings.model_dump())[1] if source else None
        summary = record_in_process(settings, output_directory / name, client_datasets, data=source).summary
        return SweepRun(name, point, summary, create_task(settings, client_datasets).score_plugin_schemes())
    except FedspimError as error:  # Such as divergence, which is a result of the sweep
        return SweepRun(name, point, error=describe_error(error))


def _write_table(path: Path, runs: Sequence[SweepRun], plugin_names: Collection[str]) -> None:
    metric_columns = [*_SUMMARY_COLUMNS, *(f"{name}_quality" for name in plugin_names)]
    rows: list[list[object]] = [["run", "chart", "curve", "step", "seed", *metric_columns]]
    for run in runs:
        metrics: list[object] = [""] * len(metric_columns)
        if run.summary:
            metrics = [getattr(run.summary, column) for column in _SUMMARY_COLUMNS]
            metrics += [run.plugin_qualities[name] for name in plugin_names]
        rows.append([run.name, run.point.chart, run.point.curve, run.point.step, run.point.settings.seed, *metrics])
    write_csv(path, rows)


def _write_report(output_directory: Path, runs: Sequence[SweepRun], plugin_labels: dict[str, str]) -> Path:
    metrics = {get_task_class(run.point.settings).primary_metric for run in runs}
    quality_field = metrics.pop() if len(metrics) == 1 else "quality"  # Both tasks on channels have that.
    y_label = _METRIC_LABELS[quality_field]
    charts: dict[str, _Curves] = {}
    for run in runs:
        if run.summary:
            steps = charts.setdefault(run.point.chart, {}).setdefault(run.point.curve, {})
            steps.setdefault(run.point.step, []).append(run)

    images = {}
    for title, curves in charts.items():
        panels = [
            Panel("", "Symbols sent in all", y_label, _create_curves(curves, "total_symbols", quality_field), "log"),
            Panel("", "Bytes of payload in all", "", _create_curves(curves, "total_bytes", quality_field), "log"),
        ]
        write_figure(output_directory, f"trade_off_{title.split()[0].lower()}", panels)
        images[title] = encode_chart(panels)
    page = render_template(
        "sweep.html",
        charts=charts,
        images=images,
        failed_runs=[run for run in runs if not run.summary],
        quality_name=y_label.partition(" (")[0],
        quality_field=quality_field,
        plugin_labels=plugin_labels,
        mean=fmean,
    )
    report_path = output_directory / REPORT_FILE
    report_path.write_text(page, encoding="utf-8")
    return report_path


def _create_curves(curves: _Curves, x_field: str, y_field: str) -> list[Curve]:
    """Return curves of one summary field against another, with both averaged over the seeds of each step."""
    lines = []
    for index, (label, steps) in enumerate(curves.items()):
        x = [fmean(getattr(run.summary, x_field) for run in runs) for runs in steps.values()]
        y = [fmean(getattr(run.summary, y_field) for run in runs) for runs in steps.values()]
        lines.append(Curve(label, x, y, get_curve_style(index, _MARKERS[index % len(_MARKERS)])))
    return lines
