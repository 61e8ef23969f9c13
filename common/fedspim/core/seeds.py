"""Independent random streams derived from the run's seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The purpose of a stream. Every published result depends on these values: add new ones, but never change one."""

    WEIGHTS = 0
    MASKS = 1
    USER_CHANNELS = 2
    USER_NOISE = 3
    ROUND_TRIALS = 4
    TEST_TRIALS = 5
    PARTICIPANTS = 6
    ARRAY = 7
    FILE_ORDER = 8
    HELD_OUT = 9
    TRAINING_TRIALS = 10
    PHASE_RAMPS = 11
    PROBES = 12
    LOSS = 13
    MIXTURES = 14
    WIDTHS = 15
    ACQUISITION = 16
    SITE = 17
    SWEEP_NOISE = 18
    SEQUENCE_ORDER = 19


def create_rng(seed: int, stream: Stream, *indices: int) -> np.random.Generator:
    """Return the generator of `stream`. `indices`, such as a user and a round number, select a substream."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *indices)))
