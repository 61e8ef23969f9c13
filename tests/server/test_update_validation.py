"""Validation does not depend on the arrival order of replies, and a failed round names its cause."""

import itertools

import numpy as np
import pytest
import torch

from fedspim.core.errors import FedspimError
from fedspim.federation.algorithms import Update
from fedspim.federation.codec import Codec
from fedspim.federation.messages import Reply
from fedspim.runs.reader import RunReader
from fedspim.runs.writer import create_run
from fedspim.server.federated import FederatedTrainer
from fedspim.server.rounds import train_unrecorded
from fedspim.server.station import BaseStation
from fedspim.server.transport import InProcessTransport
from support.federations import KilledError, create_tiny_settings, create_users, resume_run, run_server

CODEC = Codec(32)


def create_reply(norm, round_number=1):
    return Reply(round_number, CODEC.encode(np.full(160, norm / 160**0.5)), 1, 0.0)


def scale_replies(user, factor, first_round=1):
    """Make `user` multiply its updates by `factor`, from `first_round` on."""
    compute_reply = user.compute_reply

    def compute_scaled_reply(round_number, download):
        reply = compute_reply(round_number, download)
        if round_number < first_round:
            return reply
        return reply._replace(payload=CODEC.encode(factor * CODEC.decode(reply.payload)))

    user.compute_reply = compute_scaled_reply


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_validation_ignores_arrival_order(order):
    station = BaseStation(create_tiny_settings(users=3))
    norms = [2, 3, 5000]
    for user in order:
        updates, rejected = station.validate_replies(1, {user: create_reply(norms[user])})
    assert sorted(updates) == [0, 1]
    assert rejected == {2: "absurd norm"}


def test_rejected_reply_is_not_merged_when_repeated_alone():
    settings = create_tiny_settings(users=3, quorum=1)
    users = create_users(settings)
    scale_replies(users[2], 1e4)
    station = BaseStation(settings)
    initial_weights = station.network.weights()
    with pytest.raises(FedspimError, match="short of its quorum 3 times: user 2: absurd norm"):
        train_unrecorded(FederatedTrainer(station, InProcessTransport(users)), 1)
    np.testing.assert_array_equal(station.get_state()["weights"], initial_weights)


def test_valid_retry_is_merged_and_the_rejection_stays_logged():
    station = BaseStation(create_tiny_settings(users=3))
    station.validate_replies(1, {user: create_reply(norm) for user, norm in enumerate([2, 3, 5000])})
    updates, rejected = station.validate_replies(1, {2: create_reply(4)})
    assert [float(updates[user].values.norm()) for user in range(3)] == pytest.approx([2, 3, 4])
    assert rejected == {2: "absurd norm"}


def test_single_reply_is_compared_with_restored_norms():
    station = BaseStation(create_tiny_settings(users=3))
    station.aggregate_updates(1, station.validate_replies(1, {user: create_reply(2) for user in range(3)})[0])
    restored = BaseStation(station.settings)
    restored.load_state(station.get_state())
    for current in (station, restored):
        assert current.validate_replies(2, {2: create_reply(201, 2)}) == ({}, {2: "absurd norm"})
        assert list(current.validate_replies(2, {2: create_reply(199, 2)})[0]) == [2]


class DelayingTransport(InProcessTransport):
    """Only user 2 answers the first request of round 1. The base station is killed in round 2."""

    request_count = 0

    def exchange(self, round_number, downloads):
        self.request_count += 1
        if round_number == 2:
            raise KilledError
        return super().exchange(round_number, {2: downloads[2]} if self.request_count == 1 else downloads)


def test_early_outlier_is_rejected_once_others_arrive(tmp_path):
    settings = create_tiny_settings(users=3)
    users = create_users(settings)
    scale_replies(users[2], 1e4)
    with pytest.raises(KilledError):
        run_server(create_run(settings, tmp_path), DelayingTransport(users))
    resume_run(tmp_path, users)
    assert {(row.users, row.rejected) for row in RunReader(tmp_path).read_rounds()[1:]} == {(2, "2: absurd norm")}


@pytest.mark.parametrize("factor", [1e9, np.nan])
def test_divergence_error_names_the_remedy(factor):
    settings = create_tiny_settings(users=3)
    users = create_users(settings)
    for user in (0, 1):
        scale_replies(users[user], factor, first_round=2)
    with pytest.raises(FedspimError, match=r"^training diverged in round 2: 2 of 3 .* learning_rate below 0\.04$"):
        train_unrecorded(FederatedTrainer(BaseStation(settings), InProcessTransport(users)), 2)


def test_overflow_in_merge_is_divergence():
    station = BaseStation(create_tiny_settings(optimizer="sgd", learning_rate=10))
    with pytest.raises(FedspimError, match="training diverged in round 1"):
        station.aggregate_updates(1, {0: Update(torch.full((320,), 1e38), np.arange(320), 1)})


def test_timeout_is_not_reported_as_divergence():
    transport = InProcessTransport(create_users(create_tiny_settings()))
    transport.exchange = lambda *_: {}
    with pytest.raises(FedspimError, match=r"short of its quorum 3 times: no answer within round_timeout$"):
        train_unrecorded(FederatedTrainer(BaseStation(create_tiny_settings()), transport), 1)
