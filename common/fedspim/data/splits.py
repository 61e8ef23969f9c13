"""Build the clients' datasets, from one file for each client or by splitting one file."""

import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedspim.config.groups import ArraySettings, CellSettings, DatasetSettings, Settings
from fedspim.config.resolution import check_settings, extract_group
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_ENTRIES
from fedspim.core.seeds import Stream, create_rng
from fedspim.data.channel_file import build_channel_file
from fedspim.data.channel_set import ChannelSet, draw_log_mixture, simulate_channels
from fedspim.data.contents import SUFFIXES, open_contents
from fedspim.data.file_sets import drop_imaginary_parts, get_natural_key, is_one_dataset
from fedspim.data.loading import build_channel_set, compute_path_list_digest, read_channel_set
from fedspim.data.path_list import PathList
from fedspim.data.rsrp_channels import convert_channels
from fedspim.data.rsrp_splits import build_table
from fedspim.data.rsrp_table import RsrpTable
from fedspim.radio.arrays import Indices, stack_subcarriers
from fedspim.radio.spectrum import find_strongest_direction

ClientDatasets = Sequence[ChannelSet]  # One for each client, with shuffled positions.
DEFAULTS_WITH_DATA = {"spim": "adaptive", "path_loss": True}
_BLOCK_ENTRIES = 2**18
_DEFAULT_DIRICHLET_ALPHA = 0.5


def iter_client_datasets(settings: Settings, client_datasets: ClientDatasets | None) -> Iterable[ChannelSet]:
    """Return `client_datasets`, or without them, simulate each client's channels on demand."""
    return client_datasets or (simulate_channels(settings, user) for user in range(settings.users))


def load_client_datasets(
    source: DataSource, values: Mapping[str, Any], explicit_keys: Collection[str] | None = None
) -> tuple[Settings, ClientDatasets]:
    """Load a file or a directory. Return the settings `values`, completed with the data's sizes, and the datasets.

    The data must match the values of `explicit_keys`, which default to all keys of `values`.
    """
    explicit_keys = values.keys() if explicit_keys is None else explicit_keys
    settings = extract_group(ArraySettings, values)
    if not source.path.is_dir() or is_one_dataset(source.path):
        return split_channels(read_channel_set(source, settings, explicit_keys), values, source.split or "sector")
    if source.split or extract_group(DatasetSettings, values).dirichlet_alpha:
        raise FedspimError(f"--split and dirichlet_alpha are for one file, but {source.path} has one for each user")
    paths = list_data_files(source.path)
    if "users" in explicit_keys and (user_count := extract_group(CellSettings, values).users) != len(paths):
        raise FedspimError(f"{source.path} holds {len(paths)} files, one for each user, but users = {user_count}")
    truth_paths = [None] * len(paths) if source.truth is None else list_data_files(source.truth)
    if len(truth_paths) != len(paths):
        raise FedspimError(f"--truth needs a directory with a file for each of the {len(paths)} in {source.path}")
    channel_sets: list[ChannelSet] = []
    for path, truth_path in zip(paths, truth_paths, strict=True):
        client_source = source.model_copy(update={"path": path, "truth": truth_path})
        channel_sets.append(read_channel_set(client_source, settings, explicit_keys))
        if sum(channels.matrices.size for channels in channel_sets) > MAX_ENTRIES:
            raise FedspimError(f"the files in {source.path} are past the limit of {MAX_ENTRIES:,} entries in all")
    return build_client_datasets(channel_sets, values)


def split_channels(channels: ChannelSet, values: Mapping[str, Any], split: str) -> tuple[Settings, ClientDatasets]:
    """Split `channels` evenly among the clients. `split` is random, sector (by departure angle) or dirichlet."""
    user_count = extract_group(CellSettings, values).users
    if len(channels) < user_count:
        raise FedspimError(f"{len(channels)} positions cannot be split among {user_count} users: lower --users")
    settings = extract_group(ArraySettings, values)
    alpha = extract_group(DatasetSettings, values).dirichlet_alpha
    rng = create_rng(settings.seed, Stream.FILE_ORDER, 1)
    if split == "random":
        if alpha:
            raise FedspimError(f"dirichlet_alpha = {alpha:g} mixes sectors, so it does not apply to a random split")
        order = rng.permutation(len(channels))
    else:
        blocks = np.array_split(channels.matrices, min(len(channels), channels.matrices.size // _BLOCK_ENTRIES + 1))
        directions = [find_strongest_direction(stack_subcarriers(block), settings.tx_rows) for block in blocks]
        order = np.argsort(-np.concatenate(directions), kind="stable")
    partition: Sequence[Indices] = np.array_split(order, user_count)
    if alpha or split == "dirichlet":
        split = "dirichlet"
        values = {**values, "dirichlet_alpha": alpha or _DEFAULT_DIRICHLET_ALPHA}
        partition = partition_by_dirichlet(partition, values["dirichlet_alpha"], rng)
    parts = [channels.take(np.sort(indices)) for indices in partition]
    if user_count > 1:
        parts = [replace(part, digest=f"{part.digest}-{split}-{user}") for user, part in enumerate(parts)]
    return build_client_datasets(parts, values)


def partition_by_dirichlet(sectors: Sequence[Indices], alpha: float, rng: np.random.Generator) -> list[Indices]:
    """Let one client for each of `sectors` draw positions in round-robin order, by its Dirichlet(α) sector weights."""
    remaining = [rng.permutation(positions).tolist() for positions in sectors]
    log_weights = np.array([draw_log_mixture(len(sectors), alpha, rng) for _ in sectors])
    partition: list[list[int]] = [[] for _ in sectors]
    for draw_index in range(sum(map(len, sectors))):
        client_index = draw_index % len(sectors)
        sector = (log_weights[client_index] + rng.gumbel(size=len(sectors))).argmax()
        partition[client_index].append(remaining[sector].pop())
        if not remaining[sector]:
            log_weights[:, sector] = -np.inf
    return list(map(np.array, partition))


def build_client_datasets(
    channel_sets: Sequence[ChannelSet], values: Mapping[str, Any]
) -> tuple[Settings, ClientDatasets]:
    """Complete the settings `values` with the sizes of `channel_sets`, and shuffle these and give them one scale."""
    if len(shapes := sorted({channels.matrices.shape[2:] for channels in channel_sets})) > 1:
        raise FedspimError(f"the users' channels must be of one size, not {shapes[0]} and {shapes[1]}")
    counts = {"users": len(channel_sets), "channels_per_user": max(channels.count for channels in channel_sets)}
    settings = check_settings({**DEFAULTS_WITH_DATA, **values, **channel_sets[0].sizes, **counts})
    if settings.path_loss == "auto":
        settings = settings.model_copy(update={"path_loss": True})
    median_db = compute_cell_median_db(channels.median_db for channels in channel_sets)
    return settings, [shuffle_positions(replace(channels, median_db=median_db), settings) for channels in channel_sets]


def compute_cell_median_db(medians_db: Iterable[float | None]) -> float | None:
    """Return the median of the clients' median gains, which the base station can compute without their files."""
    reported = [median_db for median_db in medians_db if median_db is not None]
    return statistics.median(reported) if reported else None


def shuffle_positions(channels: ChannelSet, settings: Settings) -> ChannelSet:
    """Shuffle by the seed alone, since a file often follows a route, whose end would be a biased validation set.

    Without `path_loss`, the channels stay at unit gain.
    """
    shuffled = channels.take(create_rng(settings.seed, Stream.FILE_ORDER, 0).permutation(len(channels)))
    return shuffled if settings.path_loss else replace(shuffled, median_db=None)


class ClientDataFile:
    """One client's file. It is read immediately, so that errors are raised before the client registers."""

    def __init__(self, source: DataSource) -> None:
        self._source = source
        self._channel_set: ChannelSet | None = None
        with open_contents(source) as contents:
            file = build_channel_file(source, contents, ArraySettings())
            self._has_delays = contents.sionna is not None
            if isinstance(contents.channels, PathList):  # Its matrices depend on the base station's settings.
                self.digest: str | None = compute_path_list_digest(source, contents)
            else:
                self._channel_set = build_channel_set(file, source, ArraySettings())
                self.digest = self._channel_set.digest

    def load_channels(self, settings: Settings) -> ChannelSet:
        """Return the client's dataset."""
        return shuffle_positions(self.read_channels(settings), settings)

    def load_table(self, settings: Settings, needs_motion: bool) -> RsrpTable:
        """Return the client's table of RSRP, with a sweep for each channel."""
        sweeps = convert_channels(self.read_channels(settings), settings, str(self._source.path))
        return build_table(sweeps, settings, needs_motion)

    def read_channels(self, settings: ArraySettings) -> ChannelSet:
        """Return the channels in the file's order. The file is read again if `settings` affect the result."""
        channels = self._channel_set
        needs_band = self._has_delays and settings.subcarriers > 1
        if channels is None:
            channels = read_channel_set(self._source, settings, ())
        elif settings.tx_rows > 1 or settings.beam_per_subcarrier or needs_band:
            # The base station's sizes must not select other axes than those of the first reading.
            sizes = dict(zip(("rx_antennas", "tx_antennas"), channels.antennas, strict=True))
            channels = read_channel_set(self._source, settings.model_copy(update=sizes), ())
        if channels.digest != self.digest:
            raise FedspimError(f"{self._source.path} or its truth has changed since this client started: restart it")
        return channels


def list_data_files(path: Path) -> list[Path]:
    """Return the files of a directory in natural order, with user2 before user10, or else `[path]`."""
    if not path.is_dir():
        return [path]
    visible = [file for file in path.iterdir() if not file.name.startswith((".", "~$"))]
    files = drop_imaginary_parts([file for file in visible if file.suffix.lower() in SUFFIXES])
    if not files:
        raise FedspimError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}")
    return sorted(files, key=lambda file: get_natural_key(file.name))
