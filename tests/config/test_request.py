import re

import hypothesis
import pytest
from hypothesis import strategies as st

from fedspim.config.groups import Settings
from fedspim.config.resolution import format_config
from fedspim.core.errors import FedspimError
from fedspim.federation.address import Address
from support import ROOT, resolve_settings


def test_assignments_override_file_and_preset(tmp_path):
    (tmp_path / "a.toml").write_text("rounds = 7\nusers = 3")
    settings = resolve_settings("quick", tmp_path / "a.toml", ["users=4"])
    assert (settings.trials, settings.rounds, settings.users) == (100, 7, 4)


@pytest.mark.parametrize("text", ["0.8,0.2", "[0.8, 0.2]", " 0.8 0.2", "(.8,.2)", "'0.8,0.2'"])
def test_list_syntax_variants(text):
    assert resolve_settings(assignments=[f"path_gains={text}"]).path_gains == (0.8, 0.2)


def test_path_gains_default_to_equal():
    assert resolve_settings(assignments=["paths=4"]).path_gains == (0.25,) * 4


def test_config_accepts_bom_and_crlf(tmp_path):
    (tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbfusers = 3\r\ntrain_snr_db = 20\r\n")
    assert resolve_settings(config=tmp_path / "a.toml") == Settings(users=3, train_snr_db=(20,))


@hypothesis.given(st.integers(1, 16), st.integers(1, 8), st.floats(0, 0.9), st.integers(0, 2**63 - 1))
def test_written_config_round_trips(tmp_path_factory, users, paths, dropout, seed):
    settings = Settings(users=users, paths=paths, dropout=dropout, seed=seed)
    path = tmp_path_factory.getbasetemp() / "written.toml"
    path.write_text(format_config(settings))
    assert resolve_settings(config=path) == settings


@pytest.mark.parametrize(
    ("assignments", "cause"),
    [
        ("users=65", "130 beams need more than tx_antennas = 128"),
        ("dropout=1", "dropout = 1 is not allowed: it should be less than 1"),
        ("dropout=0.99", "keeps none"),
        ("dropout=nan", "dropout = nan"),
        ("dropout=0,5", "dropout = 0,5"),
        ("droput=0.5", "did you mean 'dropout'"),
        ("rounds=2.5", "rounds = 2.5"),
        ("paths=0", "paths = 0"),
        ("paths=two", "paths = two"),
        ("paths=3 path_gains=0.5,0.5", "one gain for each"),
        ("path_gains=0.8,0.8", "add up to 1"),
        ("cell_degrees=150,30", "smaller angle first"),
        ("labeller=manopt", "'batched' or 'pymanopt'"),
        ("channels_per_user=1000000", "past the limit"),
        ("users", "KEY=VALUE"),
        ("users=2 users=3", "given twice"),
    ],
)
def test_invalid_setting_error_names_the_cause(assignments, cause):
    with pytest.raises(FedspimError, match=re.escape(cause)):
        resolve_settings(assignments=assignments.split())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"users: 3", "not valid TOML"),
        (b"users = true", "true and false"),
        (b"[training]\nrounds = 3", "top level"),
        ("users = 3".encode("utf-16"), "not UTF-8"),
        (b"[written_by]\nformat_version = 99", "upgrade fedspim"),
        (b"[written_by]\nformat_version = 1\nseed = 3", "move seed above"),
        pytest.param(b"#" * 2**21, "past the limit", id="huge"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, content, cause):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(FedspimError, match=cause):
        resolve_settings(config=tmp_path / "a.toml")


@hypothesis.given(st.sampled_from(list(Settings.model_fields)), st.text(max_size=8) | st.floats().map(str))
def test_arbitrary_text_is_accepted_or_rejected_by_key(key, value):
    try:
        assert isinstance(resolve_settings(assignments=[f"{key}={value}"]), Settings)
    except FedspimError as error:
        message = str(error)
    else:
        message = key
    assert key in message


def test_docs_list_every_setting():
    documented_keys = re.findall(
        r"^\| `(\w+)` \|", (ROOT / "docs/settings.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert set(Settings.model_fields) <= set(documented_keys)


@pytest.mark.parametrize("text", ["base.example:8080", "127.0.0.1:1", "[::1]:65535"])
def test_address_round_trips(text):
    assert str(Address.parse(text)) == text


def test_ip_address_is_canonicalized():
    assert str(Address.parse("[0:0:0:0:0:0:0:1]:80")) == "[::1]:80"


@pytest.mark.parametrize("text", ["8080", "host", "host:0", "host:70000", "http://host:80", ":80"])
def test_invalid_address_is_rejected(text):
    with pytest.raises(FedspimError, match="HOST:PORT"):
        Address.parse(text)
