"""The channels of one client, simulated or from a file."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedspim.config.groups import DatasetSettings, Settings
from fedspim.core.seeds import Stream, create_rng
from fedspim.radio.arrays import Complex, Indices, Real
from fedspim.radio.cell import Cell
from fedspim.radio.path_loss import apply_gain_db


@dataclass(frozen=True)
class ChannelSet:
    """Channels by position. A position's G channels, such as its snapshots, are never split. The last are held out."""

    matrices: Complex  # [positions, G, (K,) N_R, N_T]. Those from a file are normalized to unit gain.
    digest: str | None = None  # Identifies the data of a file or an array. None for simulated channels.
    truth: Complex | None = None  # Of the same shape, if `matrices` are estimates whose true channels are known.
    gains_db: Real | None = None  # [positions, G]: the gains of the true channels before normalization.
    median_db: float | None = None  # The gain that has an SNR of `snr_db`. None if path loss is disabled.
    file_median_db: float = 0.0  # The median gain of the source file alone, which may be one of several.
    coordinates: Real | None = None  # [positions, 2], in metres
    noisy: bool = False  # Whether `matrices` are estimates whose true channels are not known.
    traced: bool = False  # Whether `matrices` were computed from a list of paths, and so are exact.
    outage_fraction: float = 0.0  # Of the source file's positions, those with no path. `matrices` excludes them.
    source_indices: Indices | None = None  # [positions]: the index of each in the source file. None is 0, 1, 2, …
    is_held_out: NDArray[np.bool_] | None = None  # [positions]: a stored run's split, instead of the last positions.
    sequence_labels: NDArray[Any] | None = None  # [positions]: the sequence of each, if the source names them.

    def __len__(self) -> int:
        return len(self.matrices)

    @property
    def count(self) -> int:
        """The number of channels, positions × G."""
        return math.prod(self.matrices.shape[:2])

    @property
    def antennas(self) -> tuple[int, int]:
        return self.matrices.shape[-2], self.matrices.shape[-1]

    @property
    def sizes(self) -> dict[str, int]:
        """The settings that the shape of the channels determines."""
        subcarriers = math.prod(self.matrices.shape[2:-2])
        return {"rx_antennas": self.antennas[0], "tx_antennas": self.antennas[1], "subcarriers": subcarriers}

    def take(self, positions: Indices | slice) -> ChannelSet:
        """Index every array by `positions`."""
        fields = vars(self) | {"source_indices": self.get_source_indices()}
        arrays: Any = {name: value[positions] for name, value in fields.items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)

    def get_source_indices(self) -> Indices:
        return np.arange(len(self)) if self.source_indices is None else self.source_indices

    def select_training(self, settings: DatasetSettings) -> ChannelSet:
        """Return the positions that are trained on."""
        if self.is_held_out is not None:
            return self.take(np.flatnonzero(~self.is_held_out))
        return self.take(slice(settings.count_training_positions(len(self))))

    def select_held_out(self, settings: DatasetSettings) -> ChannelSet:
        """Return the positions that are reserved for validation."""
        if self.is_held_out is not None:
            return self.take(np.flatnonzero(self.is_held_out))
        return self.take(slice(settings.count_training_positions(len(self)), None))

    def can_be_scored(self, settings: DatasetSettings) -> bool:
        """Return whether there are held-out positions whose true channels are known."""
        return len(self.select_held_out(settings)) > 0 and not self.noisy

    def get_estimates(self) -> Complex:
        """Return `matrices` at the link's scale as [G × positions, (K,) N_R, N_T], with positions running fastest."""
        return self._scale_and_flatten(self.matrices)

    def get_true_channels(self) -> Complex:
        """Return the channels on which beams are scored, in the scale and order of `get_estimates`."""
        return self._scale_and_flatten(self.matrices if self.truth is None else self.truth)

    def _scale_and_flatten(self, matrices: Complex) -> Complex:
        if self.gains_db is not None and self.median_db is not None:
            matrices = apply_gain_db(matrices, self.gains_db - self.median_db)
        return matrices.swapaxes(0, 1).reshape(-1, *matrices.shape[2:])


def simulate_channels(settings: Settings, user: int) -> ChannelSet:
    """Draw `channels_per_user` channels from the sector of `user`, or with `dirichlet_alpha` from a mix of sectors."""
    sectors: Indices = np.full(settings.channels_per_user, user)
    if settings.dirichlet_alpha:
        mixture_rng = create_rng(settings.seed, Stream.MIXTURES, user)
        log_weights = draw_log_mixture(settings.users, settings.dirichlet_alpha, mixture_rng)
        sectors = (log_weights + mixture_rng.gumbel(size=(len(sectors), settings.users))).argmax(axis=1)  # Gumbel-max.
    rng = create_rng(settings.seed, Stream.USER_CHANNELS, user)
    return ChannelSet(Cell(settings).draw(sectors, rng).matrices[:, None])


def draw_log_mixture(sector_count: int, alpha: float, rng: np.random.Generator) -> Real:
    """Return log w + const [sectors] for w ~ Dirichlet(α), since w itself underflows for a small α.

    This uses Gamma(α) = Gamma(α + 1) · exp(−E / α), with E ~ Exp(1). The smaller α, the more the clients differ.
    """
    log_gammas: Real = np.log(rng.gamma(alpha + 1, size=sector_count))
    return log_gammas - rng.exponential(size=sector_count) / max(alpha, 1e-9)
