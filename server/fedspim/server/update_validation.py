"""The validation stage. It detects faulty updates, and not false values within its limits."""

from collections.abc import Mapping
from statistics import median_low

import numpy as np

from fedspim.federation.compression import Values
from fedspim.federation.messages import Reply

MAX_NORM = 1e6
MAX_NORM_OVER_MEDIAN = 100
MIN_MEDIAN_NORM = 1  # Without it, the zero gradients of converged users would cause all others to be rejected.
# rounds.csv stores the rejection reasons, so their texts are fixed.
NOT_FINITE = "NaN or infinity"
EXCESSIVE_NORM = "absurd norm"


class RoundValidation:
    """The replies of one round. The results depend on the set of replies, and not on which ones arrive together."""

    def __init__(self, round_number: int, max_samples: int, previous_norms: Mapping[int, float]) -> None:
        """Until a user replies, its entry in `previous_norms` represents it in the median norm."""
        self.round_number = round_number
        self.replies: dict[int, Reply] = {}  # Each user's latest.
        self._max_samples = max_samples
        self._reference_norms = dict(previous_norms)
        self._peak_norms: dict[int, float] = {}
        self._candidates: dict[int, Values] = {}
        self._faults: dict[int, str] = {}

    def add_reply(self, user: int, reply: Reply, values: Values | None) -> None:
        """Replace any earlier reply of `user`. `values` is the decoded payload, or None if it is malformed."""
        self.replies[user] = reply
        self._candidates.pop(user, None)
        if reply.round != self.round_number:
            self._faults[user] = "another round"
        elif values is None:
            self._faults[user] = "wrong length"
        elif not 1 <= reply.samples <= self._max_samples:
            self._faults[user] = "absurd sample count"
        elif reply.loss is None or not np.isfinite(reply.loss) or not np.isfinite(values).all():
            self._faults[user] = NOT_FINITE
        else:
            norm = _compute_norm(values)
            self._candidates[user] = values
            self._reference_norms[user] = norm
            self._peak_norms[user] = max(norm, self._peak_norms.get(user, 0))

    def get_accepted(self) -> dict[int, Values]:
        """Return the values of each user whose latest reply is valid. A further reply can change any result."""
        limit = self._compute_norm_limit()
        return {user: values for user, values in self._candidates.items() if self._reference_norms[user] <= limit}

    def get_rejected(self) -> dict[int, str]:
        """Return the reason for each user that sent an invalid reply, even if its next one was valid."""
        limit = self._compute_norm_limit()
        return {user: EXCESSIVE_NORM for user, norm in self._peak_norms.items() if norm > limit} | self._faults

    def _compute_norm_limit(self) -> float:
        median_norm = median_low(self._reference_norms.values() or [0])
        return min(MAX_NORM, MAX_NORM_OVER_MEDIAN * max(MIN_MEDIAN_NORM, median_norm))


class UpdateValidator:
    """Carry the norm of each user's last merged update from one `RoundValidation` to the next."""

    def __init__(self, max_samples: int) -> None:
        self.merged_norms: dict[int, float] = {}
        self._max_samples = max_samples
        self._round: RoundValidation | None = None

    def get_round(self, round_number: int) -> RoundValidation:
        """Return the validation of this round, which is started on first use."""
        if self._round is None or self._round.round_number != round_number:
            self._round = RoundValidation(round_number, self._max_samples, self.merged_norms)
        return self._round

    def finish_round(self, merged: Mapping[int, Values]) -> None:
        """Record the norms of the `merged` updates, and discard the round's replies."""
        self.merged_norms |= {user: _compute_norm(values) for user, values in merged.items()}
        self._round = None


def _compute_norm(values: Values) -> float:
    return float(np.linalg.norm(values.astype(np.float64)))
