"""3GPP's measures of a probing run, against a direct calculation."""

import numpy as np
import pytest

from fedspim import api
from fedspim.tasks.probing import evaluator
from support.sites import TINY, create_site


def test_summary_matches_direct_calculation(monkeypatch):
    channels = []
    precoders = []
    create_scheme = evaluator.create_model_scheme

    class RecordingScheme:
        """Records the held-out channels and the beam that the model serves each with."""

        def __init__(self, network):
            self._scheme = create_scheme(network).with_best_beam_only()

        def with_best_beam_only(self):
            return self

        def design_beams(self, truth, *arguments):
            beams = self._scheme.design_beams(truth, *arguments)
            channels.extend(truth.matrices[:, 0])
            precoders.extend(beams.precoders[:, 0, :, 0])
            return beams

    monkeypatch.setattr(evaluator, "create_model_scheme", RecordingScheme)
    summary = api.train(create_site(300), preset="probing", **TINY | {"rounds": 6}).summary

    # Bin k of the DFT is the steering vector at u = 2k / N_T.
    rsrp_db = 10 * np.log10(np.square(np.abs(np.fft.fft(np.conj(channels)))).sum(axis=1))
    top_beams = np.argsort(-np.abs(np.fft.fft(precoders)))[:, :3]
    differences_db = rsrp_db.max(axis=1, keepdims=True) - np.take_along_axis(rsrp_db, top_beams, axis=1)
    assert (summary.scored_slots, summary.codebook_size) == (len(channels), 32)
    assert 0 < summary.top1 < summary.top3
    assert summary.top1 == pytest.approx(np.mean(differences_db[:, 0] == 0))
    assert summary.top3 == pytest.approx(np.mean(differences_db.min(axis=1) == 0))
    assert summary.within_1db == pytest.approx(np.mean(differences_db[:, 0] <= 1))
    assert summary.rsrp_difference_db == pytest.approx(differences_db[:, 0].mean(), abs=0.02)
    assert summary.beams_per_slot == TINY["probes"] + 2
