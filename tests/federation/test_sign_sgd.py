"""The signSGD example, and the checks on a plugin's compressor."""

import numpy as np
import pytest
import torch

from fedspim import api
from fedspim.federation.algorithms import ALGORITHMS
from fedspim.federation.messages import Reply
from fedspim.server.station import BaseStation
from fedspim.workflows.in_process import train_in_process
from support import EXAMPLES, load_weights
from support.federations import TINY, create_tiny_settings, restore_plugin_registries, resume_run, run_until_killed


@pytest.fixture(autouse=True)
def _load_example():
    with restore_plugin_registries():
        api.load_plugin(EXAMPLES / "sign_sgd.py")
        yield


def create_sign_sgd(**overrides):
    return ALGORITHMS["signsgd"](create_tiny_settings(algorithm="signsgd", **overrides))


def register_compressor(**methods):
    compressor = type("Custom", (api.Compressor,), methods)
    members = {"create_compressor": lambda self, _: compressor(self.settings)}
    api.register_algorithm("custom")(type("Custom", (api.FedSgd,), members))


def test_signs_round_trip_in_one_bit_each():
    compressor = create_sign_sgd().create_compressor(11)
    update = np.float32([3, -1, 1e-9, -2, 5, 1, -1, 1, -7, 2, -4])
    payload = compressor.encode_update(update, np.random.default_rng(0))
    assert (len(payload), compressor.count_update_symbols(payload)) == (2, 16)
    np.testing.assert_array_equal(compressor.decode_update(payload, 11, 0), np.sign(update))
    assert compressor.decode_update(payload[:1], 11, 0) is None


@pytest.mark.parametrize(("value", "sign_noise", "expected"), [(0, 0, 0), (5, 1, 0.683)])
def test_mean_sign_follows_the_noise(value, sign_noise, expected):
    """E sign(1 + z) = erf(1/√2) for a standard normal z."""
    compressor = create_sign_sgd(sign_noise=sign_noise).create_compressor(10_000)
    payload = compressor.encode_update(np.full(10_000, value, np.float32), np.random.default_rng(0))
    assert compressor.decode_update(payload, 10_000, 0).mean() == pytest.approx(expected, abs=0.03)


def test_server_steps_by_majority_vote():
    algorithm = create_sign_sgd(optimizer="sgd", momentum=0, schedule="constant", learning_rate=0.5)
    updates = [api.Update(torch.tensor(signs), np.arange(2), 1) for signs in ([1.0, -1], [1.0, 1], [-1.0, -1])]
    weights = torch.zeros(3)
    algorithm.merge(weights, algorithm.initial_state(weights), updates, 1)
    assert weights.tolist() == [-0.5, 0.5, 0]


def test_uplink_is_metered_at_one_bit_a_weight():
    """Each of 2 users trains 160 of 320 weights in 4 rounds. At −50 dB every link has the minimum rate."""
    summary = api.train(**TINY, algorithm="signsgd", snr_db=-50).summary
    assert summary.uplink_symbols == summary.downlink_symbols == 2 * 4 * 160
    assert summary.total_bytes == 2 * (4 * (160 // 8 + 4 * 160) + 4 * 320)
    assert summary.airtime_seconds == pytest.approx(8 * summary.total_bytes / 100e6 / 0.05)


def test_noisy_run_resumes_exactly_and_depends_on_its_setting(tmp_path):
    settings = create_tiny_settings(algorithm="signsgd", sign_noise=1)
    run_until_killed(3, settings, tmp_path)
    resume_run(tmp_path)
    np.testing.assert_array_equal(load_weights(tmp_path), train_in_process(settings).weights())
    assert not np.array_equal(
        load_weights(tmp_path), train_in_process(create_tiny_settings(algorithm="signsgd")).weights()
    )


def test_generators_depend_only_on_seed_stage_round_and_user():
    def draw_all(seed):
        draws = []

        def encode_update(self, update, rng):
            draws.append(rng.random())
            return update.tobytes()

        register_compressor(encode_update=encode_update)
        train_in_process(create_tiny_settings(algorithm="custom", rounds=2, seed=seed))
        algorithm = create_sign_sgd(seed=seed)
        return draws + [algorithm.create_rng(number, user).random() for number in (1, 2) for user in (None, 0, 1)]

    draws = draw_all(0)
    assert draws == draw_all(0)
    assert len({*draws, *draw_all(1)}) == 2 * (4 + 6)


def test_payload_that_a_compressor_does_not_check_is_rejected():
    register_compressor(decode_update=lambda self, payload, *_: np.frombuffer(payload, np.float16))
    station = BaseStation(create_tiny_settings(algorithm="custom", users=3))
    replies = {user: Reply(1, bytes(size), 1, 0.0) for user, size in enumerate([320, 319, 318])}
    updates, rejected = station.validate_replies(1, replies)
    assert updates[0].values.dtype == torch.float32
    assert rejected == {1: "wrong length", 2: "wrong length"}


@pytest.mark.parametrize(
    ("payload", "cause"),
    [(np.zeros(3), "must return bytes, not ndarray"), (bytes(1281), "1,281 bytes, but count_max_bytes allows 1,280")],
    ids=["array", "oversized"],
)
def test_invalid_payload_names_the_compressor(payload, cause):
    register_compressor(encode_update=lambda *_: payload)
    with pytest.raises(api.FedspimError, match=f"Custom.encode_update .*{cause}"):
        train_in_process(create_tiny_settings(algorithm="custom"))
