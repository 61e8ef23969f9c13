"""A table of RSRP (reference signal received power): full sweeps of a codebook, in sequences."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Rsrp = NDArray[np.float32]  # In dB above any reference. A beam that was not detected has -inf.


@dataclass(frozen=True)
class RsrpTable:
    """One client's data. A sequence is [slots, B], in time order, and each of its rows has a detected beam."""

    training: list[Rsrp]
    held_out: list[Rsrp]
    digest: str | None = None  # None if it is simulated.

    @property
    def codebook_size(self) -> int:
        return int((self.training or self.held_out)[0].shape[1])

    @property
    def training_row_count(self) -> int:
        return sum(map(len, self.training))

    @property
    def row_count(self) -> int:
        return self.training_row_count + sum(map(len, self.held_out))
