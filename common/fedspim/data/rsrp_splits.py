"""Hold out whole sequences of sweeps, and distribute the sequences among the clients."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.core.seeds import Stream, create_rng
from fedspim.data.motion import require_motion
from fedspim.data.rsrp_table import Rsrp, RsrpTable
from fedspim.data.sweeps import Sweeps

_MIN_BLOCK_COUNT = 10
_TRAINING_BLOCKS_PER_CLIENT = 4


def split_sequences[T](sequences: Sequence[T], fraction: float) -> tuple[list[T], list[T]]:
    """Return the training and the held-out sequences. Sequence i is held out if ⌊(i + 1) f⌋ > ⌊i f⌋.

    If that holds out none of two or more, and f = `fraction` is above 0, the last one is held out.
    """
    is_held_out = np.diff(np.floor(np.round(np.arange(len(sequences) + 1) * fraction, 9))) > 0
    is_held_out[0] = False  # Only rounding can select it, for a fraction close to 1.
    if fraction > 0 and len(sequences) > 1 and not is_held_out.any():
        is_held_out[-1] = True
    return list(compress(sequences, ~is_held_out)), list(compress(sequences, is_held_out))


def build_table(sweeps: Sweeps, settings: Settings, needs_motion: bool) -> RsrpTable:
    """Return all of `sweeps` as the table of one client."""
    _validate_sweeps(sweeps, settings, needs_motion)
    return _split_sweeps(sweeps, settings)


def distribute_sweeps(sweeps: Sweeps, settings: Settings, needs_motion: bool) -> list[RsrpTable]:
    """Return a table for each client that `sweeps` names, or else for each of `users`, with sequences in turn."""
    _validate_sweeps(sweeps, settings, needs_motion)
    if settings.users == 1:
        return [_split_sweeps(sweeps, settings)]
    if sweeps.clients:
        return [_split_sweeps(sweeps.select_client(client), settings) for client in range(settings.users)]
    table = _split_sweeps(sweeps, settings, settings.users)
    if len(table.training) < settings.users:
        raise FedspimError(
            f"{sweeps.name} has {len(table.training)} training sequences and {len(table.held_out)} held out, but each "
            f"of {settings.users} users needs a training sequence: lower --users, or label more sequences"
        )
    rng = create_rng(settings.seed, Stream.SEQUENCE_ORDER)

    def distribute(sequences: list[Rsrp]) -> list[list[Rsrp]]:
        order = rng.permutation(len(sequences))
        return [[sequences[i] for i in sorted(order[user :: settings.users])] for user in range(settings.users)]

    parts = zip(distribute(table.training), distribute(table.held_out), strict=True)
    return [RsrpTable(*part, digest=f"{sweeps.digest}-random-{user}") for user, part in enumerate(parts)]


def _validate_sweeps(sweeps: Sweeps, settings: Settings, needs_motion: bool) -> None:
    if sweeps.beam_count != settings.codebook_size:
        raise FedspimError(
            f"{sweeps.name} has {sweeps.beam_count} beams, but the run has codebook_size = {settings.codebook_size}: "
            f"use a table of that codebook, or give --set codebook_size={sweeps.beam_count} on the base station"
        )
    if needs_motion:
        require_motion(sweeps.sequences, sweeps.name)


def _split_sweeps(sweeps: Sweeps, settings: Settings, client_count: int = 1) -> RsrpTable:
    """Rows without sequences are cut into contiguous blocks, since a held-out row resembles its neighbours."""
    sequences = sweeps.sequences
    if sweeps.cut_step:
        block_count = round(_TRAINING_BLOCKS_PER_CLIENT * client_count / (1 - settings.validation_fraction))
        block_count = max(_MIN_BLOCK_COUNT, block_count)
        sequences = [block for rows in sequences for block in _cut_blocks(rows, block_count, sweeps.cut_step)]
    return RsrpTable(*split_sequences(sequences, settings.validation_fraction), digest=sweeps.digest)


def _cut_blocks(rows: Rsrp, block_count: int, step: int) -> list[Rsrp]:
    """Cut at multiples of `step`, into at most `block_count` blocks, each with two or more rows if possible."""
    groups = rows.reshape(-1, step, rows.shape[1])
    block_count = max(1, min(block_count, len(groups) // math.ceil(2 / step)))
    return [block.reshape(-1, rows.shape[1]) for block in np.array_split(groups, block_count)]
