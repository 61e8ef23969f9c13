import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedspim.beamforming.mo.batched import optimize_batched
from fedspim.beamforming.mo.design import design_beams
from fedspim.beamforming.mo.problem import compute_cost, compute_residual, evaluate_objective
from fedspim.beamforming.mo.reference import optimize_pymanopt
from fedspim.config.groups import Settings
from fedspim.radio.arrays import compute_power, phases_of
from fedspim.radio.cell import Cell
from fedspim.radio.channel import add_noise, draw_complex_normal


@given(st.integers(0, 999), st.integers(1, 3), st.floats(0, 1))
def test_gradient_matches_finite_differences(seed, paths, ridge):
    rng = np.random.default_rng(seed)
    target, beams, direction = (draw_complex_normal((12, paths), rng) for _ in range(3))
    slope = (
        compute_cost(target, beams + 1e-6 * direction, ridge) - compute_cost(target, beams - 1e-6 * direction, ridge)
    ) / 2e-6
    assert np.vdot(evaluate_objective(target, beams, ridge)[1], direction).real == pytest.approx(slope, abs=1e-6)


def draw_inexact_channels(kind):
    rng = np.random.default_rng(0)
    if kind == "noisy":
        return add_noise(Cell(Settings()).draw(np.arange(32) % 8, rng).matrices, 15, rng)
    settings = Settings(users=2, paths=6, path_gains=(0.4, 0.25, 0.15, 0.1, 0.05, 0.05), random_path_phases=True)
    return Cell(settings).draw(np.arange(32) % 2, rng).matrices


@pytest.mark.parametrize("kind", ["noisy", "settings paths"])
def test_optimizers_improve_start_and_agree(kind):
    records = []

    def run_both_optimizers(targets, starts, ridges):
        results = optimize_batched(targets, starts, ridges), optimize_pymanopt(targets, starts, ridges)
        match = compute_power((results[0].conj() * results[1]).sum(axis=1)).min(axis=1)
        records.append([*(compute_residual(targets, beams) for beams in (starts, *results)), match])
        return results[0]

    design_beams(draw_inexact_channels(kind), 2, run_both_optimizers)
    start, batched, reference, match = np.concatenate(records, axis=1)
    assert len(start) == 32
    assert (batched < start).all()
    assert np.median(batched / start) < 0.8
    np.testing.assert_allclose(batched, reference, rtol=1e-2)
    assert np.median(match) > 0.9999
    assert match.min() > 0.95


def test_first_pair_has_high_gain_on_many_paths():
    settings = Settings(paths=8, random_path_phases=True, tx_antennas=64, rx_antennas=16)
    channels = Cell(settings).draw(np.arange(200) % 8, np.random.default_rng(0)).matrices
    beams = design_beams(channels, 2)
    gain = compute_power(np.einsum("nr,nrt,nt->n", beams.combiners[..., 0].conj(), channels, beams.precoders[..., 0]))
    assert (gain / np.linalg.norm(channels, 2, axis=(1, 2)) ** 2).min() > 0.3


@pytest.mark.parametrize("optimizer", [optimize_batched, optimize_pymanopt])
def test_single_beam_converges_to_target_phases(optimizer):
    rng = np.random.default_rng(0)
    targets = phases_of(draw_complex_normal((3, 16, 1), rng)) * rng.uniform(0.5, 1.5, (3, 16, 1))
    beams = optimizer(targets, phases_of(targets + 0.2 * draw_complex_normal(targets.shape, rng)), np.zeros(3))
    np.testing.assert_allclose(np.abs((beams.conj() * phases_of(targets)).sum(axis=1)), 1, atol=1e-6)
