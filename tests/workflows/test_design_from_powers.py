"""Precoders from measured powers, by `design` and by the API. tests/data covers the formats of tables."""

import numpy as np
import pytest
import scipy.io

from fedspim import api
from fedspim.config.source import DataSource
from fedspim.workflows.design.command import design_file
from support.sites import TINY, compute_powers, create_site, receive_beams, train_site_model

POWERS = np.array([[1234.5, 12.25, 3.5, 2210.75], [2.5, 15000.5, 41.125, 7.5], [9.75, 1.5, 300.25, 2.25]])
POWERS_DB = 10 * np.log10(POWERS)
LINEAR = {"unit": "linear"}


def format_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def create_source(path, noise_dbm=None, **read_options):
    return DataSource(path=path, **read_options), noise_dbm


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    api.train(preset="probing", out=(directory := tmp_path_factory.mktemp("run")), **TINY)
    return directory


@pytest.fixture
def design(run, tmp_path):
    def design_beams(name, content, options=LINEAR, overrides=None, users=None, **read_options):
        path = tmp_path / name
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8", newline="")
        elif isinstance(content, dict):
            scipy.io.savemat(path, content) if path.suffix == ".mat" else np.savez(path, **content)
        else:
            np.save(path, content)
        source, noise_dbm = create_source(path, **options or {}, **read_options)
        design_file(source, tmp_path / "beams.npz", overrides or {}, run, users=users, noise_dbm=noise_dbm)
        return dict(np.load(tmp_path / "beams.npz"))

    return design_beams


FILES = {
    "linear.npy": (POWERS, LINEAR),
    "big_endian.npy": (POWERS.astype(">f4"), LINEAR),
    "db.npy": (POWERS_DB, {"unit": "db"}),
    "db.mat": ({"snr_db": POWERS_DB}, None),
    "dbm.npz": ({"rsrp_dbm": POWERS_DB - 100}, {"noise_dbm": -100}),
    "dbm.csv": (format_csv(POWERS_DB), {"unit": "dbm", "noise_dbm": 0}),
    "db.csv": ("p1 (dB),p2 (dB),p3 (dB),p4 (dB)\n" + format_csv(POWERS_DB), None),
}


@pytest.mark.parametrize("name", FILES)
def test_all_units_give_same_precoders(design, run, name):
    beams = design(name, *FILES[name])
    model = api.load_model(run)
    assert beams.keys() == {"precoders", "probes"}
    np.testing.assert_allclose(beams["precoders"], model.predict_precoders(POWERS), atol=1e-5)
    np.testing.assert_array_equal(beams["probes"], api.probes(model))


def test_api_converts_decibels():
    model = train_site_model().model
    powers = compute_powers(receive_beams(create_site(50, seed=1), api.probes(model), np.random.default_rng(0)))
    powers[0, 0] = 0
    with np.errstate(divide="ignore"):
        powers_db = 10 * np.log10(powers)
    expected = api.precoders_from_powers(powers, model)
    np.testing.assert_allclose(api.precoders_from_powers(powers_db, model, unit="db"), expected, atol=1e-5)
    from_dbm = api.precoders_from_powers(powers_db - 93.5, model, unit="dbm", noise_dbm=-93.5)
    np.testing.assert_allclose(from_dbm, expected, atol=1e-5)


def test_linear_powers_with_low_variance_are_accepted(run):
    model = api.load_model(run)
    powers = np.full((64, 4), 20.0)
    np.testing.assert_array_equal(api.precoders_from_powers(powers, model), model.predict_precoders(powers))


def test_output_with_ids_can_be_replaced(design):
    for ids in (["a", "b", "c"], ["d", "e", "f"]):
        assert design("p.npz", {"powers": POWERS, "id": ids})["ids"].tolist() == ids


def test_channel_file_is_sounded_and_gets_combiners(design):
    assert design("h.npy", create_site(5), options=None)["combiners"].shape == (5, 2, 2)


INVALID_POWERS = {
    "dBm as linear": (POWERS_DB - 90, "linear", None, "cannot be negative"),
    "dBm as dB": (POWERS_DB - 120, "db", None, "below the pilot noise.*--noise-dbm"),
    "watts": (POWERS * 1e-12, "linear", None, "below the pilot noise"),
    "noise of the wrong sign": (POWERS_DB - 100, "dbm", 100, "check the noise level"),
    "linear as dB": (POWERS, "db", None, "(row 0|line 1).* is 1234.5.*under 180 dB"),
    "dBm without noise": (POWERS_DB - 100, "dbm", None, "need --noise-dbm"),
    "noise without dBm": (POWERS_DB, "db", -100, "applies to powers in dBm"),
    "NaN noise": (POWERS_DB, "dbm", np.nan, "finite number"),
    "NaN": (np.where(POWERS == 7.5, np.nan, POWERS), "linear", None, "row 1|line 2"),
    "infinite": (np.where(POWERS == 7.5, np.inf, POWERS), "db", None, "row [01]|line 2"),
    "too narrow": (POWERS[:, :3], "linear", None, "4 (probes|columns|are expected)"),
    "transposed": (POWERS.T, "linear", None, "4 (probes|columns|are expected)"),
}


@pytest.mark.parametrize("case", INVALID_POWERS)
def test_invalid_powers_are_rejected_and_write_nothing(design, run, tmp_path, case):
    powers, unit, noise_dbm, cause = INVALID_POWERS[case]
    for name, content in {"p.npy": powers, "p.mat": {"rsrp": powers}, "p.csv": format_csv(powers)}.items():
        with pytest.raises(api.FedspimError, match=cause):
            design(name, content, {"unit": unit, "noise_dbm": noise_dbm})
    assert not (tmp_path / "beams.npz").exists()
    with pytest.raises(api.FedspimError, match=cause):
        api.precoders_from_powers(powers, api.load_model(run), unit=unit, noise_dbm=noise_dbm)


@pytest.mark.parametrize(
    ("powers", "unit", "cause"),
    [
        (POWERS, "watts", "'linear', 'db' or 'dbm'"),
        (POWERS, None, "'linear', 'db' or 'dbm'"),
        ([[1, 2, 3, 4], [1, 2, 3]], "linear", "different lengths"),
        (np.ma.masked_less(POWERS, 2), "linear", "masked"),
    ],
)
def test_api_rejects_invalid_arguments(run, powers, unit, cause):
    with pytest.raises(api.FedspimError, match=cause):
        api.precoders_from_powers(powers, api.load_model(run), unit=unit)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"overrides": {"snr_db": "10"}}, "the setting snr_db"),
        ({"users": 3}, "--users"),
        ({"axes": "n,tx"}, "--axes"),
        ({"conjugate": True}, "--conjugate"),
    ],
)
def test_powers_reject_channel_options(design, arguments, name):
    with pytest.raises(api.FedspimError, match=f"holds powers, but {name} applies only to channels"):
        design("p.npy", POWERS, **arguments)


@pytest.mark.parametrize("options", [LINEAR, {"noise_dbm": 0}, {"has_header": False}])
def test_channels_reject_power_options(design, tmp_path, options):
    with pytest.raises(api.FedspimError, match="holds no table of powers"):
        design("h.npy", create_site(5), options)
    source, noise_dbm = create_source(tmp_path / "h.npy", **options)
    with pytest.raises(api.FedspimError, match="needs a probing --model"):
        design_file(source, tmp_path / "b.npz", {}, noise_dbm=noise_dbm)


def test_api_accepts_any_batch_axes_dtype_and_layout(run):
    model = api.load_model(run)
    powers = np.array([[100, 12, 3, 640], [2, 1500, 41, 7]])
    expected = api.precoders_from_powers(powers.astype(float), model)
    for variant in (powers.tolist(), powers.astype(np.float16), powers[::-1].copy()[::-1], powers[None]):
        np.testing.assert_allclose(api.precoders_from_powers(variant, model).reshape(2, 32, 2), expected, atol=1e-6)
    assert api.precoders_from_powers(np.empty((0, 4)), model).shape == (0, 32, 2)
    np.testing.assert_allclose(np.abs(api.precoders_from_powers([[0] * 4, [1e17] * 4], model)), 32**-0.5, rtol=1e-5)


def test_channel_estimate_model_has_no_probes():
    model = api.train(**TINY | {"probes": 0}).model
    for call in (api.probes, lambda model: api.precoders_from_powers(POWERS, model)):
        with pytest.raises(api.FedspimError, match="trained with probes"):
            call(model)
