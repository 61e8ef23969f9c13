"""Trials to score on. A trial is one channel for each user that is served."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fedspim.config.groups import Settings
from fedspim.core.batching import iter_batches
from fedspim.core.seeds import Stream, create_rng
from fedspim.data.channel_set import ChannelSet
from fedspim.data.splits import ClientDatasets, iter_client_datasets
from fedspim.evaluation.statistics import combine_outage_fractions
from fedspim.radio.arrays import Complex, Indices
from fedspim.radio.cell import Cell
from fedspim.radio.channel import Channels, draw_estimates

# Each block has its own random stream, so results depend on these block sizes.
_BLOCK_ENTRIES = 2**19
_SINGLE_USER_BLOCK_SIZE = 64
_SINGLE_USER_BLOCK_MATRICES = 512
_MAX_TRAINING_TRIALS = 200
_MAX_TRAINING_POOL_ENTRIES = 2**23


class Trials(NamedTuple):
    """A block of trials, small enough to score at once."""

    truth: Channels  # [n, U, ...]
    estimates: Complex  # [n, U, (K,) N_R, N_T]
    # Every scheme is scored on the same sampled patterns and signals, which makes their ratios precise.
    scoring_seed: int
    # Trials from files draw the same channels repeatedly: all of those channels, and the indices [n, U] of these.
    pool: tuple[Complex, Indices] | None = None
    users_with_estimates: tuple[int, ...] = ()  # Those whose estimates come from their files.
    outage_fraction: float = 0.0  # Of the files' positions, those with no path. No trial draws them.

    def with_snr(self, snr_db: float, settings: Settings) -> Trials:
        """Return these trials, which were drawn for `settings`, with their pilot noise scaled to a link of `snr_db`."""
        if not settings.pilot_length or snr_db == settings.snr_db:
            return self
        truth = self.truth.matrices
        estimates = truth + (self.estimates - truth) * 10 ** ((settings.snr_db - snr_db) / 20)
        estimates[:, self.users_with_estimates] = self.estimates[:, self.users_with_estimates]
        return self._replace(estimates=estimates)


def draw_trials(
    settings: Settings, stream: Stream, count: int, client_datasets: ClientDatasets | None = None
) -> Iterator[Trials]:
    """Yield `count` trials in blocks: newly simulated, or drawn from what each of `client_datasets` holds out."""
    if client_datasets is None:
        return _iter_blocks(partial(_simulate_trials, Cell(settings)), settings, stream, count)
    pool = _ChannelPool(settings, (channels.select_held_out(settings) for channels in client_datasets), count)
    outage_fraction = combine_outage_fractions(
        (channels.count, channels.outage_fraction) for channels in client_datasets
    )
    blocks = _iter_blocks(pool.draw, settings, stream, count)
    return (block._replace(outage_fraction=outage_fraction) for block in blocks)


def draw_test_trials(settings: Settings, client_datasets: ClientDatasets | None = None) -> Iterator[Trials]:
    """Yield the test trials, which nothing is trained or chosen on."""
    return draw_trials(settings, Stream.TEST_TRIALS, settings.trials, client_datasets)


def draw_training_trials(settings: Settings, client_datasets: ClientDatasets | None = None) -> Iterator[Trials]:
    """Yield new noisy copies of training channels. The paper validates on these, in our reading."""
    count = min(settings.trials, _MAX_TRAINING_TRIALS)
    trial_entries = settings.users * math.prod(settings.channel_shape)
    max_pool_size = max(1, min(count, _MAX_TRAINING_POOL_ENTRIES // trial_entries))
    training_sets = (channels.select_training(settings) for channels in iter_client_datasets(settings, client_datasets))
    pool = _ChannelPool(settings, training_sets, max_pool_size)
    return _iter_blocks(pool.draw, settings, Stream.TRAINING_TRIALS, count)


def iter_single_user_trials(settings: Settings, channels: ChannelSet) -> Iterator[Trials]:
    """Yield each of one user's `channels` once, with no other user to interfere."""
    truth = channels.get_true_channels()[:, None]
    file_estimates = None if channels.truth is None else channels.get_estimates()[:, None]
    block_size = min(_SINGLE_USER_BLOCK_SIZE, _SINGLE_USER_BLOCK_MATRICES // settings.subcarriers)
    for rows in iter_batches(len(truth), block_size):
        rng = create_rng(settings.seed, Stream.HELD_OUT, rows.start)
        estimates = draw_estimates(truth[rows], settings, rng) if file_estimates is None else file_estimates[rows]
        yield Trials(Channels(truth[rows]), estimates, _draw_scoring_seed(rng))


def can_score_multi_user(settings: Settings, client_datasets: ClientDatasets) -> bool:
    """Return whether every user holds out a channel whose truth is known."""
    return all(channels.can_be_scored(settings) for channels in client_datasets)


def _iter_blocks(
    draw: Callable[[int, np.random.Generator], Trials], settings: Settings, stream: Stream, count: int
) -> Iterator[Trials]:
    block_size = _BLOCK_ENTRIES // (settings.users * max(math.prod(settings.channel_shape), 256))
    for block_index, rows in enumerate(iter_batches(count, block_size)):
        yield draw(rows.stop - rows.start, create_rng(settings.seed, stream, block_index))


def _draw_scoring_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def _simulate_trials(cell: Cell, count: int, rng: np.random.Generator) -> Trials:
    scoring_seed = _draw_scoring_seed(rng)
    truth = cell.draw(np.tile(np.arange(cell.settings.users), (count, 1)), rng)
    return Trials(truth, draw_estimates(truth.matrices, cell.settings, rng), scoring_seed)


class _ChannelPool:
    """Up to `max_size` channels of each user, with the file's own estimates where it comes with its truth."""

    def __init__(self, settings: Settings, channel_sets: Iterable[ChannelSet], max_size: int) -> None:
        # Copies, so that a user's other channels need not stay in memory.
        subsets = [channels.take(np.arange(min(max_size, len(channels)))) for channels in channel_sets]
        self._settings = settings
        self._sizes = np.array([min(subset.count, max_size) for subset in subsets])
        self._users_with_estimates = tuple(user for user, subset in enumerate(subsets) if subset.truth is not None)
        self._truth = np.concatenate([subset.get_true_channels()[:max_size] for subset in subsets])
        self._estimates = self._truth
        if self._users_with_estimates:
            self._estimates = np.concatenate([subset.get_estimates()[:max_size] for subset in subsets])

    def draw(self, count: int, rng: np.random.Generator) -> Trials:
        scoring_seed = _draw_scoring_seed(rng)
        offsets = self._sizes.cumsum() - self._sizes
        indices = offsets + rng.integers(self._sizes, size=(count, len(self._sizes)))
        truth = self._truth[indices]
        estimates = draw_estimates(truth, self._settings, rng)
        users = self._users_with_estimates
        estimates[:, users] = self._estimates[indices[:, users]]
        return Trials(Channels(truth), estimates, scoring_seed, (self._truth, indices), users)
