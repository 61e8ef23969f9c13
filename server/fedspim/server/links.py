"""The link stage: each client's data rate, derived from the channel gains that it reports with its dataset."""

import math
from collections.abc import Mapping

import numpy as np

from fedspim.config.groups import Settings
from fedspim.data.splits import compute_cell_median_db
from fedspim.federation.messages import DatasetInfo
from fedspim.radio.arrays import Real

MIN_RATE = 0.05  # In bit/s/Hz. Below this, a real link would be in outage and wait.
_STRONG_RATE_FRACTION = 0.4  # A link is strong from this fraction of the cell's median rate,
_BEST_POSITION_FRACTION = 0.25  # and at this fraction of the user's positions, however weak they all are.
_MIN_WIDTH_FRACTION = 0.25  # Fewer units are scaled up so far that update validation rejects their gradient.


class LinkRateModel:
    """Time division: one user at a time has the whole band on its best beam, at log₂(1 + SNR) in both directions."""

    def __init__(self, settings: Settings, datasets: Mapping[int, DatasetInfo]) -> None:
        self._bandwidth_hz = settings.bandwidth_hz
        self._rates: dict[int, Real] = {}  # By user: [positions], in bit/s/Hz.
        cell_db = compute_cell_median_db(dataset.median_db for dataset in datasets.values()) or 0
        for user, dataset in datasets.items():
            if dataset.link_gains_db:
                median_snr_db = settings.snr_db + (0 if dataset.median_db is None else dataset.median_db - cell_db)
                snrs_db = (median_snr_db + np.array(dataset.link_gains_db)).clip(max=300)
                self._rates[user] = np.maximum(np.log2(1 + 10 ** (snrs_db / 10)), MIN_RATE)
        self._median_rate = float(np.median(np.concatenate([*self._rates.values()]))) if self._rates else math.nan

    def get_rate(self, user: int, round_number: int) -> float:
        """Return the rate in bit/s/Hz, or NaN for an unknown link. A user moves to its next position in each round."""
        rates = self._rates.get(user, [math.nan])
        return float(rates[(round_number - 1) % len(rates)])

    def compute_airtime(self, user: int, byte_count: int, round_number: int | None = None) -> float:
        """Return the seconds for `byte_count` bytes in that round, or else their mean over the user's positions."""
        rates = self._rates.get(user, math.nan) if round_number is None else self.get_rate(user, round_number)
        return float(np.mean(8 * byte_count / self._bandwidth_hz / rates))

    def is_strong(self, user: int, round_number: int) -> bool:
        """Return whether `fit_to_link = turns` schedules `user` in this round. An unknown link counts as strong."""
        if user not in self._rates or self.get_rate(user, round_number) >= _STRONG_RATE_FRACTION * self._median_rate:
            return True
        rates = self._rates[user]
        best_positions = np.argsort(-rates, kind="stable")[: math.ceil(_BEST_POSITION_FRACTION * len(rates))]
        return (round_number - 1) % len(rates) in best_positions

    def compute_width_fraction(self, user: int, round_number: int) -> float:
        """Return the fraction of a sub-network that `user` receives in the time that the median link needs for all."""
        fraction = self.get_rate(user, round_number) / self._median_rate if user in self._rates else 1.0
        return min(1.0, max(fraction, _MIN_WIDTH_FRACTION))


class ClientCatalog:
    """What the clients have reported about their datasets, and the `links` that follow from it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._datasets: dict[int, DatasetInfo] = {}
        self.links = LinkRateModel(settings, {})

    @property
    def datasets(self) -> dict[int, DatasetInfo]:
        """By user. Assigning it rebuilds `links`."""
        return dict(self._datasets)

    @datasets.setter
    def datasets(self, datasets: dict[int, DatasetInfo]) -> None:
        if datasets != self._datasets:
            self._datasets = datasets
            self.links = LinkRateModel(self._settings, datasets)

    @property
    def has_files(self) -> bool:
        """Whether any client's data comes from a file."""
        return any(dataset.from_file for dataset in self._datasets.values())
