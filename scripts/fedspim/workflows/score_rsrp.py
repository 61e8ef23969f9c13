"""`fedspim score` for a model that learned from RSRP."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

from fedspim.config.resolution import check_settings
from fedspim.config.source import DataSource
from fedspim.core.console import suppress_logging
from fedspim.core.errors import FedspimError
from fedspim.data.digests import get_base_digest
from fedspim.data.file_sets import is_one_dataset
from fedspim.data.rsrp_loading import read_whole_table
from fedspim.data.rsrp_table import RsrpTable
from fedspim.data.splits import list_data_files
from fedspim.runs.reader import RunReader
from fedspim.storage.model_file import load_model
from fedspim.storage.records import RsrpScheme, Summary
from fedspim.tasks.factory import create_task, get_task_class, load_task_data
from fedspim.tasks.rsrp.network import RsrpNetwork
from fedspim.tasks.rsrp.task import RsrpTask
from fedspim.workflows.stored_data import create_mismatch_error, get_stored_digests

_SCORING_KEYS = {"quantize_reports"}


class RsrpScores(NamedTuple):
    schemes: dict[str, RsrpScheme]  # By label. The model comes first.
    is_held_out: bool  # Whether the run is known not to have trained on the scored slots


def score_rsrp_run(run: RunReader, source: DataSource | None, overrides: dict[str, Any]) -> RsrpScores:
    """Score the run's model and the baselines on the sequences that it held out, or on all of another file."""
    if invalid_keys := overrides.keys() - _SCORING_KEYS:
        raise FedspimError(
            f"{min(invalid_keys)} cannot change when a model of RSRP is scored: only quantize_reports can"
        )
    network = cast(RsrpNetwork, load_model(run.get_model_path()))
    network.settings = check_settings(run.settings.model_dump() | overrides)
    summary = cast(Summary, run.read_outcome())
    source = run.data.merge_overrides(source) if run.data and source else source or run.data
    if source is None and summary.from_files:
        raise FedspimError(f"the run in {run.directory} trained on files that it does not name: give them with --data")
    tables = _load_tables(run, source) if source else None
    task = cast(RsrpTask, create_task(network.settings, tables))
    accuracy = network.compute_accuracy(task.get_held_out_sequences())
    if accuracy is None:
        raise FedspimError("there is no held-out slot to score: give --data a table that the run did not train on")
    schemes = {"The model": RsrpScheme(training_symbols=summary.total_symbols, accuracy=accuracy)}
    is_held_out = not (tables and summary.from_files) or bool(tables[0].training)
    return RsrpScores(schemes | task.compare_baselines(network), is_held_out)


def _load_tables(run: RunReader, source: DataSource) -> Sequence[RsrpTable]:
    """Return the run's own tables if `source` holds them, or one client's, and otherwise all of it as held out."""
    digests = get_stored_digests(run)
    for user_count in {run.settings.users, 1} if digests else ():
        with suppress(FedspimError), suppress_logging():  # Another file need not suit the run's split.
            _, tables = load_task_data(source, run.settings.model_dump() | {"users": user_count, "widths": ()})
            if all(table.digest in digests for table in tables):
                return tables
    needs_motion = cast(type[RsrpTask], get_task_class(run.settings)).needs_motion
    table = read_whole_table(source, run.settings, needs_motion)
    is_stored_source = bool(run.data and run.data.has_same_name(source) and run.data.variable == source.variable)
    if is_stored_source or get_base_digest(table.digest) in map(get_base_digest, digests):
        raise create_mismatch_error(run, source)
    if digests and source.path.is_dir() and not is_one_dataset(source.path):
        _require_unseen_files(run, source, needs_motion)
    return [table]


def _require_unseen_files(run: RunReader, source: DataSource, needs_motion: bool) -> None:
    """Raise if `run` trained on a file of the directory `source`, all of whose sequences would be scored."""
    base_digests = set(map(get_base_digest, get_stored_digests(run)))
    for path in list_data_files(source.path):
        with suppress_logging():
            table = read_whole_table(source.model_copy(update={"path": path}), run.settings, needs_motion)
        if get_base_digest(table.digest) in base_digests:
            raise FedspimError(
                f"the run in {run.directory} trained on {path}, but not on all of {source.path}: "
                "score its own files and the others separately"
            )
