"""Measure what a report needs, and write its page."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedspim.config.groups import Settings
from fedspim.evaluation.scheme import SCHEMES
from fedspim.learning.network import Network
from fedspim.report.page import require_replaceable, write_page
from fedspim.report.runs import FinishedRun, Run, load_finished_run, load_run
from fedspim.runs.reader import REPORT_FILE, RunReader
from fedspim.runs.writer import RunWriter
from fedspim.storage.model_file import load_model
from fedspim.storage.records import Baselines, SmallestUpload
from fedspim.tasks.base import Task
from fedspim.tasks.factory import create_task
from fedspim.tasks.models import build_network
from fedspim.tasks.plugin_checks import get_available_plugins
from fedspim.workflows.smallest_upload import search_uploads
from fedspim.workflows.stored_data import load_stored_datasets

logger = logging.getLogger(__name__)


def write_run_report(writer: RunWriter, task: Task[Any]) -> Baselines:
    """Measure and return the baselines of a run that has just finished, and store them and its page."""
    run = load_finished_run(writer.directory, writer.directory.resolve().name)
    baselines = Baselines()
    if run.summary.has_baselines and (task.client_datasets or not run.summary.from_files):
        baselines = _measure_baselines(task, load_model(RunReader(writer.directory).get_model_path()))
    baselines = _add_subnetwork_size(baselines, run.settings)
    writer.add_baselines(baselines)
    write_page([replace(run, baselines=baselines)], writer.directory / REPORT_FILE)
    return baselines


def write_report(run_directories: Sequence[Path], out: Path) -> None:
    """Write one page about `run_directories` to `out`, with any scores that they lack. Nothing is trained."""
    require_replaceable(out)
    # A page gets passed on, so it names directories and not the paths to them.
    names = [directory.resolve().name for directory in run_directories]
    if len(names) > 1:
        names = [f"{number}. {name}" for number, name in enumerate(names, start=1)]
    write_page([_load_with_baselines(*entry) for entry in zip(run_directories, names, strict=True)], out)


def _measure_baselines(task: Task[Any], network: Network) -> Baselines:
    if not (task.settings.upload_search and task.get_upload_sizes()):
        return task.measure_baselines(network)[0]
    upload = search_uploads(task, network)
    baselines, upload_metrics = task.measure_baselines(network, upload.trainer.network)
    smallest_upload = SmallestUpload(
        **upload_metrics,
        total_symbols=upload.trainer.meter.count_symbols(),
        channels=upload.sample_count,
        reached=upload.matches_run,
        airtime_seconds=upload.trainer.meter.get_airtime_seconds(),
    )
    return baselines.model_copy(update={"smallest_upload": smallest_upload})


def _add_subnetwork_size(baselines: Baselines, settings: Settings) -> Baselines:
    parameter_count = build_network(settings, settings.active_units).count_parameters()
    return baselines.model_copy(update={"subnetwork_parameters": parameter_count})


def _load_with_baselines(run_directory: Path, name: str) -> Run:
    """A sweep's run has no baselines, an earlier format's may be untuned, and a plugin may bring new schemes."""
    run = load_run(run_directory, name)
    if not isinstance(run, FinishedRun):
        return run
    stored = run.baselines
    # The matrices of a list of paths are not those that format 1, which has no `by_position`, trained on.
    has_data = not run.summary.from_files or bool(run.data and run.data.path.exists() and run.data.by_position)
    is_incomplete = (
        not (stored.efficiency_by_snr or stored.rsrp_schemes)
        or (stored.probing is not None and not stored.probing.is_tuned)
        or bool(SCHEMES.get_plugin_digests().keys() - stored.schemes.keys())
    )
    should_measure = run.summary.has_baselines and has_data and is_incomplete
    if stored.subnetwork_parameters and not should_measure:
        return run
    reader = RunReader(run_directory)
    if missing_plugins := reader.plugins.keys() - get_available_plugins().keys():
        logger.info(f"To measure more for {run_directory}, give --plugin for its {', '.join(sorted(missing_plugins))}.")
        return run
    network = load_model(reader.get_model_path())
    baselines = stored
    if should_measure:
        measured, _ = create_task(network.settings, load_stored_datasets(reader, None)).measure_baselines(network)
        retained = {key: value for key, value in stored if key in ("fft_rule", "one_beam", "smallest_upload") and value}
        baselines = measured.model_copy(update=retained | {"schemes": measured.schemes | stored.schemes})
    return replace(run, baselines=_add_subnetwork_size(baselines, run.settings))
