import tracemalloc

import numpy as np
import pytest
import torch

from fedspim.client.user import User
from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.radio.arrays import BeamPairs, compute_power, hermitian
from fedspim.report.runs import find_differing_keys
from fedspim.server.station import BaseStation
from fedspim.tasks.models import build_network
from fedspim.workflows.in_process import create_federated_trainer, train_in_process
from support import resolve_settings, simulate_dataset


def resolve_paper_settings(*assignments):
    return resolve_settings("paper", assignments=assignments)


def test_layer_sizes_and_masked_payload():
    station = BaseStation(resolve_paper_settings())
    network = station.network
    assert network.layers[:9](torch.zeros(1, 3, 9, 128)).shape == (1, 128, 3, 3)
    assert not list(network.buffers())
    unmasked_count = (3 * 9 + 1) * 128 + 2 * (128 * 9 + 1) * 128 + 3 * 2 * 128 + 548
    weights_per_unit = 128 * 9 + 1 + 548
    assert len(station.broadcast([0])) / 4 == unmasked_count + 1024 * weights_per_unit
    assert len(station.create_download(1, 0)) / 4 == unmasked_count + 512 * weights_per_unit


def test_targets_are_invariant_and_decode_to_labels():
    settings = resolve_paper_settings("channels_per_user=6", "hidden_units=4")
    dataset = simulate_dataset(settings, 2)
    network = build_network(settings)
    targets = network.targets(dataset.labels)
    torch.testing.assert_close(
        network.targets(BeamPairs(*(1j * beams[..., ::-1] for beams in dataset.labels))), targets
    )
    network.forward = lambda _: targets
    decoded = network.design(dataset.channels)
    matches = [compute_power(hermitian(beams) @ labels) for beams, labels in zip(decoded, dataset.labels, strict=True)]
    assert (matches[0] * matches[1]).max(axis=1).min() > 1 - 1e-6


@pytest.mark.parametrize(("preset", "rounds"), [("paper", 20), ("paper-literal", 40)])
def test_network_overfits_few_channels(preset, rounds):
    sizes = ["users=1", "channels_per_user=4", "batch_size=3", f"rounds={rounds}", "dropout=0", "hidden_units=64"]
    training = create_federated_trainer(resolve_settings(preset, assignments=sizes))
    losses = [training.train_round(round_number).loss for round_number in range(1, rounds + 1)]
    assert losses[-1] < 0.1 * losses[0]


def test_paper_presets_differ_only_in_optimizer():
    different_keys = find_differing_keys(
        [resolve_paper_settings(), resolve_settings("paper-literal")], list(Settings.model_fields)
    )
    unused = {"centralized_batch_size", "centralized_steps", "turn_width"}  # In a federated run of plain copies.
    assert set(different_keys) - unused == {"optimizer", "learning_rate", "momentum", "schedule"}


def test_output_is_independent_of_memory_layout():
    settings = resolve_paper_settings("channels_per_user=3", "hidden_units=4")
    channels = simulate_dataset(settings, 0).channels
    network = build_network(settings)
    scaled = channels / np.sqrt(compute_power(channels).mean(axis=(1, 2), keepdims=True))
    planes = torch.tensor(np.stack([scaled.real, scaled.imag, np.angle(scaled)], axis=1), dtype=torch.float32)
    torch.testing.assert_close(network(channels), network.layers(planes), atol=1e-3, rtol=0)


def test_full_gradient_uses_bounded_memory():
    def measure_peak_memory(copies):
        sizes = ["tx_antennas=16", "rx_antennas=2", "hidden_units=4", "batch_size=1000000", f"noisy_copies={copies}"]
        settings = resolve_paper_settings(*sizes)
        user = User(settings, 0)
        weights = BaseStation(settings).create_download(1, 0)
        tracemalloc.start()
        samples = user.compute_reply(1, weights).samples
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, samples

    (small_peak, small_count) = measure_peak_memory(1)
    (large_peak, large_count) = measure_peak_memory(10)
    assert (small_count, large_count) == (3 * 160, 3 * 160 * 10)
    assert large_peak < 1.3 * small_peak


def test_only_paper_network_uses_available_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    # The meta device simulates a GPU: it rejects operations that mix its tensors with the CPU's.
    monkeypatch.setattr(torch.nn.Module, "cuda", lambda module: module.to("meta"))
    settings = resolve_paper_settings("channels_per_user=2")
    dataset = simulate_dataset(settings, 0)
    network = build_network(settings)
    network.set_weights(np.zeros(2_041_892, dtype=np.float32))
    assert network.loss(dataset.channels, network.targets(dataset.labels)).is_meta
    assert build_network(resolve_settings()).layers[-1].weight.is_cpu


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU, and --noconftest to see it")
def test_gpu_step_matches_cpu_step(monkeypatch):
    settings = resolve_paper_settings("users=2", "channels_per_user=20", "rounds=1", "hidden_units=64")
    on_gpu = train_in_process(settings)
    assert on_gpu.layers[0].weight.is_cuda
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    start = build_network(settings).weights()
    on_cpu = train_in_process(settings).weights()
    # A GPU's convolutions round to 10 bits, and Muon amplifies the smallest components of a gradient.
    assert np.corrcoef(on_gpu.weights() - start, on_cpu - start)[0, 1] > 0.9


def test_other_channel_size_is_rejected():
    with pytest.raises(FedspimError, match="9 × 128"):
        build_network(resolve_paper_settings("hidden_units=4")).predict(np.ones((1, 4, 64), dtype=complex))
