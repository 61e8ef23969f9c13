"""Ranked beams from a table of RSRP, by a prediction or tracking model."""

from pathlib import Path

import numpy as np

from fedspim.config.source import DataSource
from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.data.rsrp_loading import Reports, read_reports
from fedspim.data.rsrp_table import Rsrp
from fedspim.radio.arrays import Indices
from fedspim.tasks.rsrp.network import RsrpNetwork
from fedspim.tasks.rsrp.prediction import PredictionNetwork
from fedspim.workflows.design.beams_file import RankingResult, open_beams_file

_BLOCK_ENTRIES = 2**19


def write_rankings(source: DataSource, network: RsrpNetwork, out: Path) -> RankingResult:
    """Write each row's `beams` [n, B], best first, and which of them were `measured` [n, B], in the file's order.

    A predictor takes the columns of its Set B, or full sweeps. A tracker replays each sequence of full sweeps.
    """
    codebook_size = network.settings.codebook_size
    if isinstance(network, PredictionNetwork):
        reports = read_reports(source, [network.settings.measured_beams, codebook_size])
        sweeps_db = _expand_to_sweeps(reports, network.get_set_b(), codebook_size, source.path)
        groups: list[slice | Indices] = list(iter_batches(len(sweeps_db), _BLOCK_ENTRIES // codebook_size))
    else:
        reports = read_reports(source, [codebook_size])
        sweeps_db = reports.rsrp_db
        groups = list(reports.sequences)
    rankings = np.empty(sweeps_db.shape, np.int16)
    is_measured = np.empty(sweeps_db.shape, bool)
    for rows in groups:
        rankings[rows], is_measured[rows] = network.replay_sequence(sweeps_db[rows])
    with open_beams_file(out) as append:
        append({"beams": rankings, "measured": is_measured})
        if reports.ids is not None:
            append({"ids": reports.ids})
    return RankingResult(len(rankings), codebook_size, float(is_measured.sum(axis=1).mean()))


def _expand_to_sweeps(reports: Reports, set_b: Indices, codebook_size: int, path: Path) -> Rsrp:
    """Columns of Set B may be numbered by their position or by their beam, from 0 or from 1."""
    if reports.rsrp_db.shape[1] == codebook_size:
        return reports.rsrp_db
    numberings = [(numbers + first).tolist() for numbers in (set_b, np.arange(len(set_b))) for first in (0, 1)]
    if reports.beam_numbers is not None and reports.beam_numbers not in numberings:
        raise FedspimError(f"{path} has the beams {reports.beam_numbers}, but the model measures {set_b.tolist()}")
    sweeps_db = np.full((len(reports.rsrp_db), codebook_size), -np.inf, np.float32)
    sweeps_db[:, set_b] = reports.rsrp_db
    return sweeps_db
