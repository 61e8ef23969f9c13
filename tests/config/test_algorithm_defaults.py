"""Naming an algorithm runs that algorithm, with defaults that suit it."""

import numpy as np
import pytest
import torch

from fedspim import api
from fedspim.config.resolution import UnresolvedConfig, format_config, load_config
from fedspim.core.errors import FedspimError
from fedspim.federation.codec import Codec
from fedspim.federation.compression import Compressor, TopKCompressor
from fedspim.runs.resuming import reopen_run
from fedspim.runs.writer import create_run
from fedspim.server.station import BaseStation
from fedspim.tasks.plugin_checks import require_registered
from fedspim.workflows.in_process import train_in_process
from fedspim.workflows.sweep.grid import build_sweep_points
from support import resolve_settings
from support.federations import TINY, create_tiny_settings, create_users

LOCAL_ALGORITHMS = ["fedavg", "fedprox", "fedadam", "heterofl", "fjord"]
ALGORITHMS = ["fedsgd", "topk", *LOCAL_ALGORITHMS]


def create_settings(algorithm):
    return UnresolvedConfig({"algorithm": algorithm}, preset=TINY).resolve_settings()


def test_each_algorithm_trains_a_different_model():
    models = [train_in_process(create_settings(name)).weights() for name in ALGORITHMS]
    assert len({weights.tobytes() for weights in models}) == len(ALGORITHMS)


@pytest.mark.parametrize("algorithm", LOCAL_ALGORITHMS)
def test_local_update_is_not_a_sign_vector(algorithm):
    settings = create_settings(algorithm)
    reply = create_users(settings)[0].compute_reply(1, BaseStation(settings).create_download(1, 0))
    magnitudes = np.abs(Codec(32).decode(reply.payload))
    magnitudes = magnitudes[magnitudes > 0]
    assert np.isclose(magnitudes, np.median(magnitudes), rtol=0.01).mean() < 0.3


@pytest.mark.parametrize(
    ("preset", "assignments", "expected"),
    [
        (None, "algorithm=fedprox", {"local_steps": 4, "batch_size": 40, "rounds": 50, "learning_rate": 0.04}),
        (None, "algorithm=topk", {"local_steps": 1, "batch_size": 160, "learning_rate": 0.02}),
        (None, "algorithm=topk learning_rate=0.04", {"learning_rate": 0.04}),
        (None, "algorithm=fedavg local_steps=10", {"local_steps": 10, "batch_size": 160}),
        (None, "algorithm=fedavg batch_size=8", {"local_steps": 4, "batch_size": 8}),
        (None, "algorithm=fedadam", {"optimizer": "sgd", "momentum": 0, "server_learning_rate": 0.04}),
        (None, "algorithm=fedadam optimizer=adam", {"learning_rate": 0.04, "momentum": 0.8}),
        (None, "local_steps=10", {"algorithm": "auto", "batch_size": 160}),
        ("lean", "algorithm=fedprox", {"local_steps": 100, "batch_size": 8, "rounds": 2}),
        ("lean", "algorithm=topk", {"local_steps": 1, "batch_size": 8, "rounds": 200, "learning_rate": 0.04}),
        ("lean", "algorithm=fedadam", {"local_steps": 4, "rounds": 50, "server_learning_rate": 0.08}),
        ("lean", "algorithm=fedsgd rounds=7", {"local_steps": 1, "rounds": 7}),
        ("paper", "algorithm=fedavg", {"local_steps": 4, "optimizer": "muon"}),
    ],
)
def test_defaults_rank_between_preset_and_explicit_settings(preset, assignments, expected):
    assert resolve_settings(preset, None, assignments.split()).model_dump(include=set(expected)) == expected


@pytest.mark.parametrize("preset", ["default", "lean", "probing", "paper"])
def test_sweep_applies_algorithm_defaults_at_equal_samples(preset):
    points = build_sweep_points(load_config(preset), [f"algorithm={','.join(ALGORITHMS)}"], 1)
    expected = [resolve_settings(preset, None, [f"algorithm={name}"]) for name in ALGORITHMS]
    assert [point.settings for point in points] == expected
    assert len({settings.rounds * settings.samples_per_round for settings in expected}) == 1


def test_api_applies_the_algorithms_defaults():
    settings = api.train(preset="quick", algorithm="fedprox", **TINY).model.settings
    assert settings.local_steps == 4


def test_sweep_over_presets_adapts_each_preset():
    points = build_sweep_points(load_config(assignments=["algorithm=topk"]), ["preset=default,lean"], 1)
    assert [point.settings.learning_rate for point in points] == [0.02, 0.04]


def test_stored_config_repeats_or_adapts_to_another_algorithm(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(format_config(create_settings("topk")))
    assert resolve_settings(None, path, ["algorithm=topk"]) == create_settings("topk")
    path.write_text(format_config(create_tiny_settings()))
    assert resolve_settings(None, path, ["algorithm=fedprox"]) == create_settings("fedprox")


def test_handwritten_config_is_explicit(tmp_path):
    (tmp_path / "custom.toml").write_text("learning_rate = 0.03")
    assert resolve_settings(None, tmp_path / "custom.toml", ["algorithm=topk"]).learning_rate == 0.03


@pytest.mark.parametrize(
    ("assignments", "cause"),
    [
        ("algorithm=fedprox local_steps=1 optimizer=sgd", "proximal term is 0"),
        ("algorithm=fedavg local_steps=1", "sign-SGD"),
        ("algorithm=heterofl local_steps=1 optimizer=muon", "sign-SGD"),
        ("algorithm=fedadam local_steps=1 optimizer=adam", "sign-SGD"),
        ("proximal_weight=1", "set algorithm=fedprox"),
        ("top_share=0.2", "set algorithm=topk"),
    ],
)
def test_settings_that_change_the_algorithm_are_rejected(assignments, cause):
    with pytest.raises(FedspimError, match=cause):
        require_registered(resolve_settings(assignments=assignments.split()))


def test_original_command_resumes_its_run(tmp_path):
    request = load_config("lean", None, ["algorithm=topk"])
    with create_run(request.resolve_settings(), tmp_path):
        pass
    with reopen_run(request, tmp_path) as writer:
        assert writer.settings == request.resolve_settings()


def test_top_k_download_is_checked_against_the_message_limit():
    """It holds two floats a weight, where a dense download holds one."""
    TopKCompressor(create_tiny_settings(algorithm="topk"), 2**25 - 200).require_message_fits(2**25 - 200)
    Compressor(create_tiny_settings()).require_message_fits(2**25)
    with pytest.raises(FedspimError, match=r"algorithm = topk.* past the limit of 268,435,456"):
        TopKCompressor(create_tiny_settings(algorithm="topk"), 2**25).require_message_fits(2**25)


def test_server_rejects_a_model_past_the_message_limit(monkeypatch):
    monkeypatch.setattr("fedspim.federation.compression.MAX_MESSAGE_BYTES", 3000)
    assert BaseStation(create_tiny_settings()).get_state()["weights"].shape == torch.Size([320])
    with pytest.raises(FedspimError, match="a model of 320 weights"):
        BaseStation(create_tiny_settings(algorithm="topk"))
