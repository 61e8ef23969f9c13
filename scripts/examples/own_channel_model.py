"""A channel model: a line-of-sight path in the user's sector, and a weaker reflection from any direction.

fedspim run --plugin scripts/examples/own_channel_model.py --set channel_model=reflection
"""

import numpy as np
from numpy.typing import NDArray

from fedspim import api

PATH_POWERS = (0.7, 0.3)


@api.register_channel_model("reflection")
def line_of_sight_and_reflection(cell: api.Cell, users: NDArray[np.integer], rng: np.random.Generator) -> api.Channels:
    """Draw H = Σ √γ exp(jψ) a_R a_Tᴴ for each entry of `users`. Only the recovery metric needs the responses too."""
    direct_angles = cell.sector_angles(users, 1, rng)
    reflected_angles = rng.uniform(0, np.pi, (*users.shape, 1))
    departures = cell.tx_array.responses(np.cos(np.concatenate([direct_angles, reflected_angles], axis=-1)))
    arrivals = cell.rx_array.responses(np.cos(rng.uniform(0, np.pi, (*users.shape, 2))))
    amplitudes = np.sqrt(PATH_POWERS) * np.exp(2j * np.pi * rng.random((*users.shape, 1, 2)))
    return api.Channels((arrivals * amplitudes) @ departures.mT.conj(), departures, arrivals)
