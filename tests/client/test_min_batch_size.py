"""A client with its own data sends no update from fewer than `min_batch_size` distinct samples."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedspim import api
from fedspim.config.groups import Settings
from fedspim.config.presets import PRESETS
from fedspim.config.resolution import load_config
from fedspim.data.channel_set import ChannelSet
from fedspim.federation.messages import DatasetInfo, HandshakeRequest, Reply, Validation
from fedspim.federation.privacy import SettingsRejection, check_min_batch_size
from fedspim.tasks.factory import create_task
from support import ROOT

ARRAYS = {"users": 1, "rx_antennas": 2, "tx_antennas": 8}


def create_channels(position_count, snapshot_count=1):
    matrices = api.simulate(position_count * snapshot_count, **ARRAYS)
    return ChannelSet(matrices.reshape(position_count, snapshot_count, 2, 8), digest="own")


@pytest.mark.parametrize(
    ("shape", "values", "expected"),
    [
        ((100, 1), {"batch_size": 8}, None),
        ((100, 1), {"batch_size": 7}, "batch_size"),
        ((100, 1), {"batch_size": 1, "local_steps": 100}, "batch_size"),
        ((100, 1), {"validation_fraction": 0.92}, None),
        ((100, 1), {"validation_fraction": 0.93}, "validation_fraction"),
        ((100, 1), {"validation_fraction": 0.99, "noisy_copies": 1000, "turned_copies": True}, "validation_fraction"),
        ((20, 16), {"validation_fraction": 0.95}, "validation_fraction"),
        ((1, 16), {"batch_size": 1}, "batch_size"),
        ((1, 16), {}, None),
        ((5, 1), {}, None),
        ((5, 1), {"batch_size": 4}, None),
        ((5, 1), {"batch_size": 3}, "batch_size"),
        ((5, 1), {"validation_fraction": 0.5}, "validation_fraction"),
    ],
)
def test_rejection_names_the_limiting_setting(shape, values, expected):
    rejection = check_min_batch_size(Settings(**values), create_channels(*shape), 8)
    assert (rejection and rejection.rejected_setting) == expected


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_meets_the_default_minimum(preset):
    assert check_min_batch_size(load_config(preset).resolve_settings(), create_channels(100), 8) is None


@given(
    position_count=st.integers(10, 40),
    snapshot_count=st.integers(1, 3),
    batch_size=st.integers(1, 24),
    validation_fraction=st.floats(0, 0.99),
    noisy_copies=st.integers(1, 3),
)
def test_acceptance_matches_distinct_positions_per_batch(position_count, snapshot_count, **values):
    settings = Settings(**ARRAYS, **values)
    channels = create_channels(position_count, snapshot_count)
    dataset = create_task(settings).create_dataset(channels, 0)
    training_count = len(channels.select_training(settings))
    position_counts = []
    for step in range(-2, 12):  # The server chooses the round number, and so the step.
        indices = np.concatenate([chunk.channel_indices for chunk in dataset.iter_batch(step, settings.batch_size)])
        position_counts.append(len(set(indices % training_count)))
    assert (check_min_batch_size(settings, channels, 8) is None) == (min(position_counts) >= 8)


@pytest.mark.parametrize("message", [HandshakeRequest, SettingsRejection, DatasetInfo, Reply, Validation])
def test_manual_lists_every_field_that_a_client_sends(message):
    page = (ROOT / "docs/two-machines.md").read_text(encoding="utf-8")
    rows = re.search(rf"^\| `{message.__name__}`.*(\n\| \|.*)*", page, re.MULTILINE)[0]
    fields = message._fields if issubclass(message, tuple) else message.model_fields
    assert [field for field in fields if f"`{field}`" not in rows] == []
