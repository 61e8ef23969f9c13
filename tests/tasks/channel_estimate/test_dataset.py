import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedspim.config.groups import Settings
from fedspim.radio.arrays import compute_power, hermitian
from support import simulate_dataset


def concatenate_chunks(chunks):
    return [np.concatenate(part) for part in zip(*chunks, strict=True)]


def test_dataset_has_noisy_copies_at_each_snr():
    dataset = simulate_dataset(Settings(channels_per_user=10, noisy_copies=4))
    estimates, indices = concatenate_chunks(dataset.iter_batch(1, 10**9))
    levels = (-10 * np.log10(compute_power(estimates - dataset.channels[indices]).sum(axis=(1, 2))) / 5).round() * 5
    assert len({estimate.tobytes() for estimate in estimates}) == 96
    for channel in range(8):
        assert sorted(levels[indices == channel]) == [20] * 4 + [25] * 4 + [30] * 4
    assert concatenate_chunks(dataset.iter_held_out())[1].tolist() == [8, 9]


@given(st.integers(1, 1700), st.integers(1, 9))
def test_batches_cycle_through_fixed_samples(size, round_number):
    sizes = {"tx_antennas": 2, "rx_antennas": 1, "users": 1, "paths": 1, "channels_per_user": 700, "noisy_copies": 1}
    all_samples, _ = concatenate_chunks(simulate_dataset(Settings(**sizes)).iter_batch(1, 10**9))
    batch, _ = concatenate_chunks(simulate_dataset(Settings(**sizes)).iter_batch(round_number, size))
    size = min(size, len(all_samples))
    np.testing.assert_array_equal(
        batch, all_samples[np.arange((round_number - 1) * size, round_number * size) % len(all_samples)]
    )


def test_zero_validation_fraction_holds_nothing_out():
    assert not list(simulate_dataset(Settings(channels_per_user=5, validation_fraction=0), 0).iter_held_out())


def test_labeller_setting_selects_pymanopt(monkeypatch):
    from fedspim.beamforming.mo import reference

    calls = []
    optimize = reference._optimize_channel
    monkeypatch.setattr(reference, "_optimize_channel", lambda *problem: calls.append(1) or optimize(*problem))
    batched, by_pymanopt = (
        simulate_dataset(Settings(channels_per_user=5, labeller=name), 0).labels for name in ("batched", "pymanopt")
    )
    assert len(calls) == 5
    assert compute_power(hermitian(batched.precoders) @ by_pymanopt.precoders).max(axis=2).min() > 1 - 1e-9
