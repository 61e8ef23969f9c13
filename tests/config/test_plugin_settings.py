"""Settings that a plugin declares: validation, storage, resuming, and stored runs without the plugin."""

import json
import pickle
import re
from typing import Literal

import numpy as np
import pytest

from fedspim import api
from fedspim.client.flower_client import ClientConfig, UserClient
from fedspim.config.resolution import UnresolvedConfig, format_config, load_config, read_config
from fedspim.federation.messages import Assignment
from fedspim.runs.reader import RunReader
from fedspim.runs.resuming import reopen_run
from fedspim.runs.writer import create_run
from fedspim.workflows.sweep.grid import build_sweep_points
from support import resolve_settings
from support.federations import TINY, create_tiny_settings, restore_plugin_registries

DEFAULTS = {"clip": False, "gain": 1.0, "levels": 4, "rounding": "nearest"}


def register_plugin():
    api.register_algorithm("custom")(type("Custom", (api.FedSgd,), {}))
    api.register_setting("gain", float, 1.0, gt=0, le=10, algorithm="custom")
    api.register_setting("levels", int, 4, ge=2, lt=256, algorithm=["custom", "other"])
    api.register_setting("clip", bool, False, algorithm="custom")
    api.register_setting("rounding", Literal["nearest", "stochastic"], "nearest", algorithm="custom")


@pytest.fixture(autouse=True)
def _restore_registries():
    with restore_plugin_registries():
        yield


@pytest.fixture
def plugin():
    register_plugin()


def test_text_values_get_the_declared_types(plugin):
    settings = resolve_settings(assignments=["algorithm=custom", "gain=2", "levels=16", "clip=true"])
    assert json.dumps(settings.plugin_settings) == json.dumps(DEFAULTS | {"clip": True, "gain": 2.0, "levels": 16})
    assert pickle.loads(pickle.dumps(settings)) == settings != settings.model_copy(update={"gain": 3.0})


def test_only_selected_components_have_their_settings(plugin):
    assert create_tiny_settings(algorithm="custom").plugin_settings == DEFAULTS
    assert create_tiny_settings(algorithm="other", gain=2).plugin_settings == {"levels": 4}
    assert create_tiny_settings().plugin_settings == {}


def test_plugin_may_load_after_the_options_are_read(tmp_path):
    (tmp_path / "a.toml").write_text("algorithm = 'custom'\ngain = 3")
    config = load_config(config=tmp_path / "a.toml", assignments=["levels=8"])
    register_plugin()
    assert config.resolve_settings().plugin_settings == DEFAULTS | {"gain": 3, "levels": 8}


@pytest.mark.parametrize(
    ("assignments", "cause"),
    [
        ("algorithm=custom gain=0", "gain = 0 is not allowed: it should be greater than 0"),
        ("algorithm=custom gain=nan", "gain = nan is not allowed"),
        ("algorithm=custom levels=2.5", "levels = 2.5 is not allowed"),
        ("algorithm=custom levels=256", "less than 256"),
        ("algorithm=custom rounding=up", "'nearest' or 'stochastic'"),
        ("algorithm=custom level=8", "unknown setting 'level': did you mean 'levels'?"),
        ("algorithm=custom droput=0", "did you mean 'dropout'?"),
        ("gain=2", "gain has no effect on the default algorithm: set algorithm=custom"),
    ],
)
def test_invalid_value_is_rejected(plugin, assignments, cause):
    with pytest.raises(api.FedspimError, match=re.escape(cause)):
        resolve_settings(assignments=assignments.split())


def test_settings_constructor_rejects_an_undeclared_key():
    with pytest.raises(api.FedspimError, match="unknown setting 'levels'"):
        api.Settings(levels=2)


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        *(((key, int, 1), {}, "shadow a built-in") for key in ("rounds", "carrier", "preset", "out", "data")),
        (("Gain-1", int, 1), {}, "needs a key"),
        (("gain", list, []), {}, "must be bool, int, float, str"),
        (("gain", float, 2.0), {"le": 1}, "gain = 2.0 is not allowed"),
        (("gain", str, "a"), {"ge": 1}, "not a number"),
        (("gain", int, 1), {"model": "custom"}, "exactly one of"),
        (("gain", int, 1), {"algorithm": ()}, "exactly one of"),
    ],
)
def test_invalid_declaration_is_rejected(arguments, options, cause):
    with pytest.raises(api.FedspimError, match=cause):
        api.register_setting(*arguments, **{"algorithm": "custom"} | options)


def test_second_plugin_cannot_redeclare_a_key(plugin, tmp_path):
    (tmp_path / "second.py").write_text("from fedspim import api\napi.register_setting('gain', int, 1, model='a')")
    with pytest.raises(api.FedspimError, match="setting named 'gain' already"):
        api.load_plugin(tmp_path / "second.py")


def test_channel_model_reads_its_setting():
    @api.register_channel_model("constant")
    def draw_channels(cell, users, rng):
        return np.full((*users.shape, 9, 128), cell.settings.plugin_settings["amplitude"])

    api.register_setting("amplitude", float, 1.0, channel_model="constant")
    assert (api.simulate(1, channel_model="constant", amplitude=3) == 3).all()


def test_stored_config_repeats_the_settings(tmp_path):
    with restore_plugin_registries():
        register_plugin()
        expected = create_tiny_settings(algorithm="custom", gain=2)
        (tmp_path / "config.toml").write_text(format_config(expected))
    config = load_config(config=tmp_path / "config.toml")
    with pytest.raises(api.FedspimError, match=r"unknown setting 'clip'.*--plugin"):
        config.resolve_settings()
    register_plugin()
    assert config.resolve_settings() == expected
    assert config.with_overrides({"algorithm": "fedsgd"}).resolve_settings() == create_tiny_settings(algorithm="fedsgd")


def test_stored_run_and_model_open_with_and_without_the_plugin(tmp_path):
    with restore_plugin_registries():
        register_plugin()
        expected = api.train(**TINY, algorithm="custom", gain=2, out=tmp_path).model
        assert api.load_model(tmp_path).settings == RunReader(tmp_path).settings == expected.settings
    assert read_config(tmp_path / "config.toml").plugin_settings == DEFAULTS | {"gain": 2}
    assert RunReader(tmp_path).settings.algorithm == "custom"
    np.testing.assert_array_equal(api.load_model(tmp_path).weights(), expected.weights())


def test_resuming_keeps_the_value_and_rejects_another(plugin, tmp_path):
    with create_run(create_tiny_settings(algorithm="custom", gain=2), tmp_path):
        pass
    for overrides in ({}, {"gain": "2"}):
        with reopen_run(UnresolvedConfig(overrides), tmp_path) as writer:
            assert writer.settings.plugin_settings["gain"] == 2
    with pytest.raises(api.FedspimError, match=r"other settings: gain$"):
        reopen_run(UnresolvedConfig({"gain": "3"}), tmp_path)


def test_client_receives_and_validates_the_value(plugin):
    message = Assignment(user=0, settings=create_tiny_settings(algorithm="custom", gain=2)).model_dump_json()
    client = UserClient(ClientConfig())
    client.load_assignment(message)
    assert client.assignment.settings.plugin_settings["gain"] == 2
    with pytest.raises(api.FedspimError, match="gain = 20 is not allowed"):
        client.load_assignment(message.replace('"gain":2.0', '"gain":20'))


def test_sweep_varies_the_value_where_the_algorithm_has_it(plugin):
    points = build_sweep_points(UnresolvedConfig({}), ["algorithm=fedsgd,custom", "gain=2,3"], 1)
    assert [point.settings.plugin_settings.get("gain") for point in points] == [None, None, 2, 3]
