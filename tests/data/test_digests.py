"""A digest changes with everything that determines the channels, and with nothing else."""

import hashlib
import json
import re
import shutil

import numpy as np
import pytest
from scipy.io import savemat

from fedspim.api import FedspimError, simulate
from fedspim.config.groups import ArraySettings
from fedspim.config.resolution import check_settings
from fedspim.config.source import DataSource
from fedspim.data.channel_set import ChannelSet
from fedspim.data.digests import matches_digest
from fedspim.data.loading import normalize_channel_set, read_channel_set
from fedspim.data.splits import ClientDataFile
from fedspim.runs.reader import RunReader
from support import ROOT

CHANNELS = simulate(12, users=1, rx_antennas=2, tx_antennas=16)[:, 0]
VALUES = np.random.default_rng(0).uniform(0.5, 1.5, (7, 12, 2))
ANGLES = dict(zip(["aod_az", "aod_zen", "aoa_az", "aoa_zen"], VALUES, strict=False))
PATHS = ANGLES | {"power_db": VALUES[4], "phase_rad": VALUES[5], "delay": 1e-8 * VALUES[6], "frequency_hz": 3.5e9}
DEEPMIMO_NAMES = ["aod_az", "aod_el", "aoa_az", "aoa_el", "power", "phase"]
DEEPMIMO = dict(zip(DEEPMIMO_NAMES, 60 * VALUES, strict=False)) | {"delay": PATHS["delay"]}
COLUMN_NAMES = ["aod_az_deg", "aod_zen_deg", "aoa_az_deg", "aoa_zen_deg", "power_db", "phase_deg", "delay"]
CIR = {"a": CHANNELS[:, :, None, :, None, None] * [[1], [0.5]], "tau": PATHS["delay"][:, None]}
BAND = {"subcarriers": 2, "rx_antennas": 2, "tx_antennas": 16}


def save_source(directory, arrays, truth=None, **reading):
    np.savez(directory / "h.npz", **arrays)
    if truth:
        np.savez(directory / "truth.npz", **truth)
    return DataSource(path=directory / "h.npz", truth=truth and directory / "truth.npz", **reading)


def rename_column(columns, name, new_name):
    return {new_name if key == name else key: value for key, value in columns.items()}


@pytest.mark.parametrize(
    ("original", "edited"),
    [
        ({"arrays": PATHS}, {"arrays": PATHS | {"delay": 2 * PATHS["delay"]}}),
        ({"arrays": PATHS}, {"arrays": PATHS | {"frequency_hz": 6e10}}),
        ({"arrays": PATHS}, {"arrays": rename_column(PATHS, "delay", "delay_us")}),
        ({"arrays": PATHS}, {"arrays": rename_column(PATHS, "phase_rad", "phase_deg")}),
        ({"arrays": DEEPMIMO}, {"arrays": dict(zip(COLUMN_NAMES, DEEPMIMO.values(), strict=True))}),
        ({"arrays": CIR}, {"arrays": CIR | {"tau": 2 * CIR["tau"]}}),
        ({"arrays": {"H": CHANNELS}}, {"arrays": {"H": CHANNELS.reshape(24, 1, 16)}}),
        ({"arrays": {"H": CHANNELS}}, {"arrays": {"H": CHANNELS.reshape(6, 2, 2, 16)}, "axes": "n,f,rx,tx"}),
        ({"arrays": {"H": CHANNELS}}, {"arrays": {"H": CHANNELS}, "truth": {"H": CHANNELS}}),
        (
            {"arrays": {"H": CHANNELS}, "truth": {"H": CHANNELS}},
            {"arrays": {"H": CHANNELS}, "truth": {"H": 2 * CHANNELS}},
        ),
        ({"arrays": PATHS, "truth": PATHS}, {"arrays": PATHS, "truth": PATHS | {"frequency_hz": 6e10}}),
    ],
)
def test_extension_changes_and_base_does_not(tmp_path, original, edited):
    first, second = (ClientDataFile(save_source(tmp_path, **files)).digest.split("+") for files in (original, edited))
    assert first[0] == second[0]
    assert first[1] != second[1]


@pytest.mark.parametrize("arrays", [PATHS, CIR, {"H": CHANNELS}])
def test_conjugation_and_padding_do_not_match_stored_base(tmp_path, arrays):
    digest = ClientDataFile(save_source(tmp_path, arrays)).digest
    assert re.fullmatch(r"[0-9a-f]+\+[0-9a-f]+", digest)
    assert len(f"{digest}-dirichlet-511") <= 64
    padded = {name: np.insert(value, 3, 0, axis=0) if np.ndim(value) else value for name, value in arrays.items()}
    for overrides in ({"arrays": arrays, "conjugate": True}, {"arrays": padded}):
        assert not matches_digest(digest.split("+")[0], ClientDataFile(save_source(tmp_path, **overrides)).digest)


def test_base_equals_format_3_digest(tmp_path):
    def hash_bytes(*arrays):
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]

    columns = [
        PATHS[name].astype("<c16") for name in ("aoa_az", "aoa_zen", "aod_az", "aod_zen", "phase_rad", "power_db")
    ]
    for arrays, expected in (
        ({"H": CHANNELS}, hash_bytes(CHANNELS)),
        (CIR, hash_bytes(CIR["a"].sum(axis=4))),
        (PATHS, hash_bytes(np.full(12, 2, "<i8"), *columns)),
    ):
        assert matches_digest(expected, ClientDataFile(save_source(tmp_path, arrays)).digest)


def test_array_and_file_have_same_digest(tmp_path):
    in_memory = normalize_channel_set(ChannelSet(CHANNELS[:, None], truth=2 * CHANNELS[:, None]), "the array", 1)
    assert in_memory.digest == ClientDataFile(save_source(tmp_path, {"H": CHANNELS}, {"H": 2 * CHANNELS})).digest


@pytest.mark.parametrize("overrides", [{}, {"beam_per_subcarrier": True}, {"tx_rows": 4}])
@pytest.mark.parametrize(
    "files",
    [
        {"arrays": PATHS, "conjugate": True},
        {"arrays": PATHS, "truth": PATHS},
        {"arrays": CIR},
        {"arrays": {"H": CHANNELS.reshape(6, 2, 2, 16)}, "axes": "n,f,rx,tx"},
    ],
)
def test_announced_digest_matches_loaded_channels(tmp_path, files, overrides):
    file = ClientDataFile(save_source(tmp_path, **files))
    channels = file.load_channels(check_settings(BAND | overrides))
    assert channels.digest == file.digest
    assert channels.matrices[0].size == 2 * 2 * 16


def test_client_rejects_modified_file(tmp_path):
    file = ClientDataFile(save_source(tmp_path, PATHS))
    save_source(tmp_path, PATHS | {"frequency_hz": 6e10})
    with pytest.raises(FedspimError, match="has changed"):
        file.load_channels(check_settings(BAND))


def test_conjugate_applies_to_the_truth(tmp_path):
    source = save_source(tmp_path, {"H": CHANNELS}, {"H": 2 * CHANNELS}, conjugate=True)
    channels = read_channel_set(source, ArraySettings(), ())
    np.testing.assert_allclose(channels.truth[:, 0] * 10 ** (channels.gains_db[..., None] / 20), 2 * CHANNELS.conj())


@pytest.mark.parametrize("name", ["params.json", "params.mat"])
def test_scenario_carrier_affects_digest_except_in_format_3(tmp_path, name):
    source = save_source(tmp_path, DEEPMIMO)
    without_carrier = read_channel_set(source, ArraySettings(**BAND), ())
    digests = {without_carrier.digest}
    for carrier_hz in (3.5e9, 6e10):
        if name == "params.json":
            (tmp_path / name).write_text(json.dumps({"rt_params": {"frequency": carrier_hz}}), encoding="utf-8")
        else:
            savemat(tmp_path / name, {"carrier_freq": carrier_hz})
        digests.add(ClientDataFile(source).digest)
    assert len(digests) == 3
    run_directory = shutil.copytree(ROOT / "tests/data/unfinished_format_3", tmp_path / "run")
    with (run_directory / "config.toml").open("a", encoding="utf-8") as config:
        config.write('\n[data]\npath = "../h.npz"\n')
    stored = read_channel_set(RunReader(run_directory).data, ArraySettings(**BAND), ())
    np.testing.assert_array_equal(stored.matrices, without_carrier.matrices)
