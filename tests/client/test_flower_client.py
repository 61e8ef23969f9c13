import json

import numpy as np
import pytest
from flwr.app import Context, RecordDict
from flwr.common import EvaluateIns, FitIns, GetPropertiesIns, Parameters

from fedspim import api
from fedspim.cli.flower_app import create_client
from fedspim.client.flower_client import ClientConfig, UserClient
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.core.versions import PROTOCOL_VERSION
from fedspim.data.splits import ClientDataFile


def send_assignment(client, **settings):
    assignment = json.dumps({"user": 0, "settings": settings})
    request = {"protocol": PROTOCOL_VERSION, "step": "assignment", "assignment": assignment}
    return client.get_properties(GetPropertiesIns(request)).properties


def create_assigned_client(**settings):
    client = UserClient(ClientConfig())
    send_assignment(client, **settings)
    return client


@pytest.mark.parametrize(
    "settings",
    [
        {"tx_antennas": 10**9},
        {"channels_per_user": 10**6},
        {"model": "paper", "hidden_units": 4096, "tx_antennas": 4096},
    ],
)
def test_settings_above_limits_are_rejected(settings):
    with pytest.raises(FedspimError, match="refusing the base station's settings"):
        create_assigned_client(**settings)


def test_wrong_weight_payload_size_is_rejected():
    with pytest.raises(FedspimError, match="12 bytes of weights"):
        create_assigned_client(channels_per_user=2).fit(FitIns(Parameters([bytes(12)], "f4"), {"round": 1}))


@pytest.fixture
def create_node_context(tmp_path):
    """Return a factory for the context of a SuperNode with 20 channels of shape (2, 16)."""
    np.save(tmp_path / "h.npy", api.simulate(20, users=1, rx_antennas=2, tx_antennas=16)[:, 0].transpose(1, 2, 0))

    def create(**options):
        node_config = {"data": str(tmp_path / "h.npy"), "axes": "rx,tx,n"} | options
        return Context(run_id=1, node_id=1, node_config=node_config, state=RecordDict(), run_config={})

    return create


def test_supernode_reads_data_from_node_config(create_node_context):
    reply = send_assignment(create_client(create_node_context()))
    assert [reply[key] for key in ("channels", "rx_antennas", "tx_antennas", "from_file")] == [20, 2, 16, True]


def test_supernode_conjugates_data(create_node_context, tmp_path):
    expected = ClientDataFile(DataSource(path=tmp_path / "h.npy", axes="rx,tx,n", conjugate=True)).digest
    assert send_assignment(create_client(create_node_context(conjugate=True)))["digest"] == expected
    assert send_assignment(create_client(create_node_context(conjugate=False)))["digest"] != expected


def test_supernode_rejects_small_batch_in_every_later_process(create_node_context, capsys):
    context = create_node_context()
    assert send_assignment(create_client(context), batch_size=7) == {
        "rejected_setting": "batch_size",
        "min_batch_size": 8,
    }
    assert "batch_size = 7" in capsys.readouterr().out
    with pytest.raises(FedspimError, match="min-batch-size of 8"):
        create_client(context).fit(FitIns(Parameters([b""], "f4"), {"round": 1}))


@pytest.mark.parametrize("key", ["min_batch_size", "min-batch-size"])
def test_supernode_reads_min_batch_size_from_node_config(create_node_context, key):
    assert send_assignment(create_client(create_node_context(**{key: 2})), batch_size=2)["channels"] == 20
    assert send_assignment(create_client(create_node_context(**{key: 12})), batch_size=8)["min_batch_size"] == 12


@pytest.mark.parametrize(
    ("key", "value"), [("min_batch_size", 0), ("min_batch_size", True), ("conjugate", "maybe"), ("axes", 3)]
)
def test_invalid_node_config_names_its_key(create_node_context, key, value):
    with pytest.raises(FedspimError, match=f"invalid {key} = {value}: "):
        create_client(create_node_context(**{key: value}))


def test_rejected_reassignment_blocks_updates_and_validation(create_node_context):
    client = create_client(create_node_context())
    assert send_assignment(client)["channels"] == 20
    assert send_assignment(client, batch_size=1)["rejected_setting"] == "batch_size"
    with pytest.raises(FedspimError, match="batch_size = 1"):
        client.fit(FitIns(Parameters([b""], "f4"), {"round": 1}))
    with pytest.raises(FedspimError, match="batch_size = 1"):
        client.evaluate(EvaluateIns(Parameters([b""], "f4"), {}))


def test_simulated_channels_allow_any_batch_size():
    assert send_assignment(UserClient(ClientConfig()), channels_per_user=20, batch_size=1)["channels"] == 20
