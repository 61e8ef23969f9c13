"""Training and trained models. torch is imported only when one of these is called."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedspim.api.channels import as_channels
from fedspim.config.groups import ArraySettings, CellSettings, RsrpSettings, Settings, TrainingSettings
from fedspim.config.presets import get_preset_values
from fedspim.config.resolution import UnresolvedConfig, check_settings, extract_group
from fedspim.core.errors import FedspimError
from fedspim.core.plugins import load_installed_plugins, load_plugins
from fedspim.data.channel_set import ChannelSet
from fedspim.data.loading import normalize_channel_set
from fedspim.data.rsrp_loading import build_client_tables
from fedspim.data.rsrp_table import RsrpTable
from fedspim.data.splits import ClientDatasets, build_client_datasets, split_channels
from fedspim.radio.arrays import Complex, ensure_subcarrier_axis
from fedspim.runs.reader import resolve_model_path
from fedspim.storage.records import Round, Summary

if TYPE_CHECKING:
    from fedspim.learning.model import Layers
    from fedspim.learning.network import Network


class Training(NamedTuple):
    """The result of `train`."""

    model: "Network"
    summary: Summary  # As summary.json
    rounds: list[Round]  # As rounds.csv


def load_plugin(plugin: str | Path) -> None:
    """Run a plugin's file, as `--plugin` does."""
    load_plugins([plugin])


def load_model(run: str | Path, layers: "Layers | None" = None) -> "Network":
    """Load from a run's directory, or from its model file. A model trained with `layers` needs the same ones here."""
    from fedspim.storage import model_file

    load_installed_plugins()
    return model_file.load_model(resolve_model_path(Path(run).expanduser()), layers)


def train(
    channels: ArrayLike | Sequence[ArrayLike] | None = None,
    *,
    truth: ArrayLike | Sequence[ArrayLike] | None = None,
    sequences: ArrayLike | Sequence[ArrayLike] | None = None,
    layers: "Layers | None" = None,
    preset: str | None = None,
    split: str = "sector",
    out: str | Path | None = None,
    **settings: Any,
) -> Training:
    """Train a federated run in this process, with the masks and the meter of a networked one.

    `channels` is one array to split among the users, a list with an array for each, or None to simulate. An array is
    [n, N_R, N_T], or [n, K, N_R, N_T] with K subcarriers. If they are estimates, `truth` holds the true channels alike.
    For prediction and tracking, an array may be RSRP [n, B] in dB, whose rows `sequences` [n] labels.
    """
    from fedspim.workflows.in_process import record_in_process

    load_installed_plugins()
    request = UnresolvedConfig(settings, preset=get_preset_values(preset))
    client_datasets: Sequence[Any] | None
    if extract_group(RsrpSettings, request.values).measured_beams:
        run_settings, client_datasets = _create_client_tables(request.values, channels, sequences, truth, split)
    elif sequences is not None:
        raise FedspimError("`sequences` applies to the presets `prediction` and `tracking`")
    else:
        run_settings, client_datasets = _create_client_datasets(request.values, channels, truth, split)
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = Path(out or temporary_directory).expanduser()
        model, summary, rows = record_in_process(run_settings, run_directory, client_datasets, layers)
    for warning in summary.warnings:
        warnings.warn(warning.replace("--truth", "`truth`").replace("same file", "same array"), stacklevel=2)
    return Training(model, summary, [row.model_copy(update=row.to_csv_values()) for row in rows])


def _create_client_tables(
    values: dict[str, Any], rsrp_db: Any, sequences: Any, truth: Any, split: str
) -> tuple[Settings, list[RsrpTable] | None]:
    from fedspim.tasks.factory import get_task_class
    from fedspim.tasks.rsrp.task import TrackingTask

    if truth is not None or split not in ("sector", "random"):
        raise FedspimError("`truth` and `split` do not apply to a model that learns from RSRP")
    if rsrp_db is None:
        if sequences is not None:
            raise FedspimError("`sequences` labels the rows of an array, which is missing")
        return check_settings(values), None
    needs_motion = get_task_class(extract_group(TrainingSettings, values)) is TrackingTask
    return build_client_tables(rsrp_db, sequences, values, needs_motion)


def _create_client_datasets(
    values: dict[str, Any], channels: Any, truth: Any, split: str
) -> tuple[Settings, ClientDatasets | None]:
    if split not in ("sector", "random", "dirichlet"):
        raise FedspimError(f"split is 'sector', 'random' or 'dirichlet', not {split!r}")
    is_list = isinstance(channels, list | tuple)
    if (split != "sector" and (is_list or channels is None)) or (is_list and values.get("dirichlet_alpha")):
        raise FedspimError("`split` is for one array of channels, and dirichlet_alpha for one array or a simulation")
    if channels is None:
        if truth is not None:
            raise FedspimError("`truth` describes `channels`, which is missing")
        return check_settings(values), None
    arrays = extract_group(ArraySettings, values)
    if not is_list:
        _require_unambiguous_band(np.shape(channels), values)
        return split_channels(_create_channel_set(channels, truth, arrays), values, split)
    if not channels or values.get("users", len(channels)) != len(channels):
        raise FedspimError(f"the list holds {len(channels)} arrays, one a user, but users = {values.get('users', 8)}")
    if truth is not None and len(truth) != len(channels):
        raise FedspimError(f"`truth` needs an array for each of the {len(channels)} users")
    truths = [None] * len(channels) if truth is None else truth
    return build_client_datasets(
        [_create_channel_set(*pair, arrays) for pair in zip(channels, truths, strict=True)], values
    )


def _require_unambiguous_band(shape: tuple[int, ...], values: dict[str, Any]) -> None:
    """`simulate` returns [n, U, N_R, N_T], which has the shape of a band of U subcarriers."""
    user_count = extract_group(CellSettings, values).users
    is_explicit = extract_group(ArraySettings, values).subcarriers > 1 or values.get("beam_per_subcarrier")
    if len(shape) == 4 and shape[1] == user_count > 1 and not is_explicit:
        raise FedspimError(
            f"axis 1 of `channels` {shape} could be {user_count} users or {user_count} subcarriers: for users, pass "
            f"list(channels.swapaxes(0, 1)), and for a band, pass subcarriers={user_count}"
        )


def _create_channel_set(channels: ArrayLike, truth: ArrayLike | None, arrays: ArraySettings) -> ChannelSet:
    channel_set = ChannelSet(
        _group_by_position(channels, arrays), truth=None if truth is None else _group_by_position(truth, arrays)
    )
    return normalize_channel_set(channel_set, "the array", arrays.tx_rows)


def _group_by_position(channels: ArrayLike, arrays: ArraySettings) -> Complex:
    matrices = as_channels(channels)
    if matrices.ndim not in (3, 4) or (arrays.subcarriers > 1 and matrices.shape[1:-2] != (arrays.subcarriers,)):
        raise FedspimError("training takes arrays [n, N_R, N_T] or [n, subcarriers, N_R, N_T], or a list of them")
    is_band = matrices.ndim == 4 and matrices.shape[1] > 1 and not arrays.beam_per_subcarrier
    return matrices[:, None] if is_band else ensure_subcarrier_axis(matrices)
