"""Open a run's directory, new or to be resumed, with the task that it trains."""

import logging
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from fedspim.config.resolution import UnresolvedConfig
from fedspim.runs.reader import REPORT_FILE, RunReader
from fedspim.runs.resuming import reopen_run
from fedspim.runs.writer import RunWriter, create_run
from fedspim.server.checkpoint import load_stored_meter
from fedspim.storage.records import Mode
from fedspim.tasks.base import Task
from fedspim.tasks.factory import create_task, load_task_data
from fedspim.tasks.plugin_checks import get_required_plugins
from fedspim.workflows.stored_data import load_stored_datasets

logger = logging.getLogger(__name__)


def open_run(
    request: UnresolvedConfig, out: Path | None, resume: bool, reads_data: bool
) -> tuple[RunWriter, Task[Any]]:
    """Reopen the federated run that `resume` means, or start one. With `reads_data`, load a stored run's files."""
    writer = reopen_run(request, out) if resume else None
    if writer is None:
        writer, task = start_run(request, out, "federated")
        if resume:
            logger.info("There is no unfinished run of these settings to resume, so this is a new one.")
        return writer, task
    is_complete = writer.has_summary and (writer.directory / REPORT_FILE).exists()
    client_datasets = (
        load_stored_datasets(RunReader(writer.directory), request.data) if reads_data and not is_complete else None
    )
    return writer, create_task(writer.settings, client_datasets)


def start_run(request: UnresolvedConfig, out: Path | None, mode: Mode) -> tuple[RunWriter, Task[Any]]:
    """Load any data, and create the run's directory once the request is known to be valid."""
    task = (
        create_task(*load_task_data(request.data, request.values))
        if request.data
        else create_task(request.resolve_settings())
    )
    if mode == "centralized":
        task.require_pool_fits()
    return create_run(task.settings, out, mode, request.data, get_required_plugins(task.settings)), task


def record_startup_failure(writer: RunWriter) -> AbstractContextManager[None]:
    """Record a failure from before the round loop has begun, with the traffic that the run has stored."""
    return writer.record_failure(lambda: load_stored_meter(writer.settings, writer.directory).get_traffic())
