"""A federated algorithm: FedAvg with momentum at the base station.

fedspim run --plugin scripts/examples/own_algorithm.py --set algorithm=fedavgm --preset lean --rounds 4
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedspim import api

MOMENTUM = 0.3


@api.register_algorithm("fedavgm")
class FedAvgWithMomentum(api.FedAvg):
    """v ← β v + Δ̄, then w ← w − v. The clients' local update is FedAvg's: override `local_update` to change it."""

    def initial_state(self, weights: Tensor) -> dict[str, Tensor]:
        return {"velocity": torch.zeros_like(weights)}

    def merge(
        self, weights: Tensor, state: dict[str, Tensor], updates: Sequence[api.Update], round_number: int
    ) -> None:
        state["velocity"] = MOMENTUM * state["velocity"] + api.mean_update(updates, len(weights), among_holders=True)
        weights -= state["velocity"]
