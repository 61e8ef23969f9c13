"""Load a stored run's files again, verify their digests, and recover which positions the run held out."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedspim.config.groups import BeamSettings, DatasetSettings, Group, Settings, TrainingSettings
from fedspim.config.resolution import check_group, check_settings
from fedspim.config.source import DataSource
from fedspim.core.console import suppress_logging
from fedspim.core.errors import FedspimError
from fedspim.data.channel_set import ChannelSet
from fedspim.data.digests import get_base_digest, get_split_name, matches_digest
from fedspim.data.splits import ClientDatasets, load_client_datasets
from fedspim.evaluation.trials import can_score_multi_user
from fedspim.runs.reader import RunReader
from fedspim.server.checkpoint import load_stored_meter
from fedspim.storage.records import Summary
from fedspim.tasks.factory import get_task_class, load_task_data

logger = logging.getLogger(__name__)

_MODEL_KEYS = ("model", "paths", "probes", "hidden_units")
_FILE_READING_KEYS = ("path_loss", "beam_per_subcarrier")
_SPLIT_KEYS = ("validation_fraction", "channels_per_user")


def load_stored_datasets(run: RunReader, source_override: DataSource | None) -> Sequence[Any] | None:
    """Load the client datasets that `run` trained on, or return None if its config names no data.

    `source_override` may give a new location of the files. Raises `FedspimError` if their content has changed.
    """
    if run.data is None:
        return None
    source = run.data.merge_overrides(source_override) if source_override else run.data
    settings, datasets = load_task_data(source, run.settings.model_dump())
    matches_meter = all(
        metadata.digest is None or metadata.has_digest(datasets[client_index].digest)
        for client_index, metadata in load_stored_meter(run.settings, run.directory).clients.datasets.items()
    )
    if not (matches_meter and _has_all_digests(run, datasets) and settings.model_dump() == run.settings.model_dump()):
        raise create_mismatch_error(run, source)
    _warn_if_paths_corrected(run, datasets)
    return datasets


def load_scoring_datasets(
    run: RunReader, source: DataSource | None, overrides: dict[str, Any]
) -> tuple[Settings, ClientDatasets | None]:
    """Return the settings and client datasets to score `run` on: those of `source`, or else of the run's files.

    The datasets are None for simulated trials. In the run's files, only the positions that it held out are marked
    for scoring, whichever seed, split or user count `overrides` and `source` select.
    """
    _require_unchanged(run, overrides, _MODEL_KEYS, "a model keeps the settings that it was built with")
    source = source or run.data
    if source is None:
        return _resolve_simulation_settings(run, overrides), None

    values = run.settings.model_dump()
    explicit_keys = set(overrides)
    has_stored_name = bool(run.data and run.data.has_same_name(source))
    if has_stored_name:
        explicit_keys |= {"rx_antennas", "tx_antennas", "subcarriers"}
    else:
        del values["dirichlet_alpha"]
    if not _is_trained_on_files(run):  # A simulation's values of these keys do not apply to a file.
        values = {key: value for key, value in values.items() if key not in _FILE_READING_KEYS}
    source = run.data.merge_overrides(source) if run.data else source
    settings, datasets = load_client_datasets(source, values | overrides, explicit_keys)

    is_stored_source = bool(run.data and has_stored_name and source.variable == run.data.variable)
    if is_stored_source or any(_is_from_run(run, dataset) for dataset in datasets):
        reason = "only the positions that the run held out are scored"
        _require_unchanged(run, overrides, ["validation_fraction"], reason)
        _warn_if_paths_corrected(run, datasets)
        if source != run.data or settings != run.settings:
            datasets = _mask_held_out(datasets, _load_as_trained(run, source), run.settings)
        elif not _has_all_digests(run, datasets):
            raise create_mismatch_error(run, source)
    if not is_verified_held_out(run, datasets):
        logger.info(
            f"No digest of {run.directory} matches all of {source.path}, so these channels may include some that it "
            "trained on."
        )
    require_scorable(settings, datasets)
    return settings, datasets


def is_verified_held_out(run: RunReader, datasets: ClientDatasets) -> bool:
    """Return whether `run` cannot have trained on the positions of `datasets` that are marked for scoring."""
    return not _is_trained_on_files(run) or all(_is_from_run(run, dataset) for dataset in datasets)


def require_scorable(settings: Settings, datasets: ClientDatasets) -> None:
    """Raise `FedspimError` unless every dataset has true channels and a held-out position."""
    if any(dataset.noisy for dataset in datasets):
        raise FedspimError(
            "--data holds noisy estimates, on which a score would reward fitting the noise: give the true channels "
            "with --truth, or the same file if it is exact"
        )
    if not can_score_multi_user(settings, datasets):
        raise FedspimError(
            f"with users = {settings.users} and validation_fraction = {settings.validation_fraction:g}, a user has no "
            "held-out position: give fewer users, or use validation_fraction=0.2"
        )


def _resolve_simulation_settings(run: RunReader, overrides: dict[str, Any]) -> Settings:
    if _is_trained_on_files(run):
        raise FedspimError(f"the run in {run.directory} trained on files that it does not name: give them with --data")
    if get_task_class(run.settings).validates_simulated_data:
        _require_unchanged(run, overrides, _SPLIT_KEYS, "they determine the simulated channels that the run held out")
    values = run.settings.model_dump()
    if "subcarriers" in overrides:
        del values["round_trials"]  # Its default depends on `subcarriers`.
    return check_settings(values | overrides)


def _load_as_trained(run: RunReader, source: DataSource) -> ClientDatasets:
    """Return those of the run's datasets that `source` holds, read and split as in training. Verify their digests."""
    stored_digests = get_stored_digests(run)
    values = run.settings.model_dump()
    has_truth = run.data.truth if run.data else getattr(run.read_outcome(), "estimates_from_files", False)
    paths = {"path": source.path, "truth": source.truth if has_truth else None}
    if run.data:
        original_source = run.data.model_copy(update=paths)
    else:  # The clients read their own files, or the API received arrays.
        original_source = source.model_copy(update=paths | {"split": get_split_name(stored_digests[0])})
    if stored_digests and get_split_name(stored_digests[0]) is None:  # Each client had an entire file.
        values |= {"users": 1, "dirichlet_alpha": 0, "widths": ()}  # A directory sets `users` itself.
    with suppress_logging():
        _, datasets = load_client_datasets(original_source, values, ())
    if not stored_digests:  # Format 1 stores none.
        return datasets
    matches = _find_matches(stored_digests, datasets)
    is_complete = not (run.data and run.data.has_same_name(source)) or len(matches) >= len(stored_digests)
    if not (is_complete and matches and len(matches) == sum(_is_from_run(run, dataset) for dataset in datasets)):
        raise create_mismatch_error(run, source)
    return matches


def _mask_held_out(
    datasets: ClientDatasets, trained_datasets: ClientDatasets, trained_settings: Settings
) -> ClientDatasets:
    """Return `datasets`, with exactly those positions held out that `trained_datasets` of the same file held out."""
    masked_datasets = []
    for dataset in datasets:
        base_digest = get_base_digest(dataset.digest)
        if parts := _select_parts(trained_datasets, base_digest):
            if sum(map(len, parts)) != sum(map(len, _select_parts(datasets, base_digest))):
                raise FedspimError("--axes or --truth changes the file's positions, and so which were held out")
            indices = np.concatenate([part.select_held_out(trained_settings).get_source_indices() for part in parts])
            dataset = replace(dataset, is_held_out=np.isin(dataset.get_source_indices(), indices))
        masked_datasets.append(dataset)
    return masked_datasets


def _warn_if_paths_corrected(run: RunReader, datasets: ClientDatasets) -> None:
    if run.data and not run.data.by_position and any(dataset.traced for dataset in datasets):
        logger.info(
            f"{run.directory} was started by fedspim 0.1, which built incorrect matrices from lists of paths. They are "
            "now built correctly, so the run's stored figures are not comparable, and other channels may be held out."
        )


def _select_parts(datasets: ClientDatasets, base_digest: str) -> list[ChannelSet]:
    return [dataset for dataset in datasets if get_base_digest(dataset.digest) == base_digest]


def get_stored_digests(run: RunReader) -> list[str]:
    """Return the digests of the clients' data, if the run has finished and stored them."""
    summary = run.read_outcome()
    return summary.data_digests if isinstance(summary, Summary) else []


def _find_matches(digests: Collection[str], datasets: ClientDatasets) -> list[ChannelSet]:
    return [dataset for dataset in datasets if any(matches_digest(digest, dataset.digest) for digest in digests)]


def _has_all_digests(run: RunReader, datasets: ClientDatasets) -> bool:
    return all(_find_matches([digest], datasets) for digest in get_stored_digests(run))


def _is_from_run(run: RunReader, dataset: ChannelSet) -> bool:
    return get_base_digest(dataset.digest) in map(get_base_digest, get_stored_digests(run))


def _is_trained_on_files(run: RunReader) -> bool:
    return run.data is not None or getattr(run.read_outcome(), "from_files", False)


def _require_unchanged(run: RunReader, overrides: dict[str, Any], keys: Collection[str], reason: str) -> None:
    for key in keys:
        stored_value = getattr(run.settings, key)
        if key in overrides and getattr(check_group(_get_group(key), {key: overrides[key]}), key) != stored_value:
            raise FedspimError(f"{key} = {overrides[key]} is not allowed, since {reason}: the run has {stored_value}")


def _get_group(key: str) -> type[Group]:
    return next(group for group in (BeamSettings, DatasetSettings, TrainingSettings) if key in group.model_fields)


def create_mismatch_error(run: RunReader, source: DataSource) -> FedspimError:
    """Return the error for a file that is not what `run` trained on."""
    noun = "sweeps" if run.settings.measured_beams else "channels"
    return FedspimError(
        f"{source.path} no longer holds the {noun} that the run in {run.directory} began with, in the same order and "
        "read in the same way: give the original with --data"
    )
