"""The shipped examples, and invalid plugins. Plugins stay registered, so each runs in a process of its own."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from fedspim import api
from support import (
    EXAMPLES,
    ROOT,
    assert_refused,
    create_small_options,
    find_free_address,
    read_csv_rows,
    read_summary,
    run_fedspim,
)

MODEL, CHANNELS, ALGORITHM, SCHEME = (
    f"--plugin={EXAMPLES}/own_{kind}.py" for kind in ("model", "channel_model", "algorithm", "scheme")
)


def run_python(script, **options):
    return subprocess.run(
        [sys.executable, "-c", f"from fedspim import api\n{script}"], capture_output=True, text=True, **options
    )


@pytest.fixture(scope="module")
def example_run(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("plugins") / "run"
    options = ["--set=model=example", "--set=trials=200", "--set=round_trials=20", "--set=upload_search=false"]
    result = run_fedspim("run", MODEL, SCHEME, *options, "--out", run_directory)
    assert (result.returncode, result.stderr) == (0, "")
    return run_directory


def test_example_model_learns_over_the_network(example_run):
    summary = read_summary(example_run)
    assert summary["quality"] > 0.9
    assert 0.8 < summary["recovery"] < 1
    assert summary["validation_loss"] < 0.5 * summary["untrained_validation_loss"]
    assert summary["total_symbols"] == 2 * 50 * 8 * (16 * 11 + 1) + 8 * (32 * 11 + 1)


def test_stored_run_is_reported_without_loading_its_plugin(example_run, tmp_path):
    np.save(tmp_path / "h.npy", api.simulate(2).reshape(16, 9, 128))
    design = ["design", "h.npy", "--model", example_run, "--out", "b.npz"]
    assert_refused(run_fedspim(*design, cwd=tmp_path), "'example'", "--plugin")
    assert run_fedspim(*design, MODEL, cwd=tmp_path).stderr == ""
    beams = api.Beams(*(np.load(tmp_path / "b.npz")[name] for name in api.Beams._fields))
    assert api.spectral_efficiency(api.simulate(2).reshape(16, 9, 128), beams).total.mean() > 6
    assert (
        run_fedspim("log", example_run).returncode == run_fedspim("report", example_run, cwd=tmp_path).returncode == 0
    )
    assert "Best beam of a DFT codebook" in (tmp_path / "report.html").read_text(encoding="utf-8")

    (tmp_path / "edited.py").write_text((EXAMPLES / "own_model.py").read_text().replace("Tanh", "ReLU"))
    assert "has changed since" in run_fedspim(*design, "--plugin=edited.py", cwd=tmp_path).stderr


def test_scheme_quality_agrees_in_report_score_and_sweep(example_run, tmp_path):
    stored = json.loads((example_run / "baselines.json").read_text())["schemes"]["codebook"]["quality"]
    scored = run_fedspim("score", example_run, MODEL, SCHEME).stdout.splitlines()
    codebook, uniform = (
        float(next(row for row in scored if row.startswith(label)).split()[-6])
        for label in ("Best beam", "SPIM, model")
    )
    assert codebook / uniform == pytest.approx(stored, abs=0.001)
    options = ["--set=model=example", "--set=trials=200", "--set=round_trials=2", "--vary=rounds=1", "--seeds=1"]
    assert run_fedspim("sweep", MODEL, SCHEME, *options, "--out", tmp_path / "sweep").returncode == 0
    assert float(read_csv_rows(tmp_path / "sweep/sweep.csv")[0]["codebook_quality"]) == pytest.approx(stored)
    assert run_fedspim("report", ROOT / "tests/data/run_format_2", SCHEME, cwd=tmp_path).returncode == 0
    assert "DFT codebook" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_design_writes_a_scheme_baseband_at_the_common_power(tmp_path):
    channels = api.simulate(1, users=4, tx_antennas=16, cell_degrees=(80, 100))[0]
    np.save(tmp_path / "h.npy", channels)
    options = ["--axes=n,rx,tx", "--scheme=codebook", "--users=4", "--set=snr_db=0", "--set=path_loss=false"]
    assert run_fedspim("design", "h.npy", SCHEME, *options, "--out=b.npz", cwd=tmp_path).returncode == 0
    beams = np.load(tmp_path / "b.npz")
    analog = beams["precoders"][..., 0].T
    unit_channels = channels / np.linalg.norm(channels, axis=(1, 2), keepdims=True)
    effective = np.einsum("ur,urt->ut", beams["combiners"][..., 0].conj(), unit_channels) @ analog
    expected = effective.conj().T @ np.linalg.inv(effective @ effective.conj().T + np.eye(4))
    np.testing.assert_allclose(beams["baseband"][0, 0], 2 * expected / np.linalg.norm(analog @ expected))


def test_algorithm_state_and_channel_model_survive_resuming(processes, tmp_path):
    options = create_small_options(
        algorithm="fedavgm", channel_model="reflection", local_steps=5, batch_size=8, rounds=60, dropout=0, trials=50
    )
    assert run_fedspim("run", ALGORITHM, CHANNELS, *options, "--out=complete", cwd=tmp_path).returncode == 0
    assert read_summary(tmp_path / "complete")["quality"] > 0.98
    assert read_summary(tmp_path / "complete")["model_based_index_bits"] > 1.2
    killed = processes.start("run", ALGORITHM, CHANNELS, *options)
    killed.wait_for_line(" 3/")
    killed.kill_group()
    assert_refused(run_fedspim("run", "--resume", CHANNELS, cwd=tmp_path), "algorithm fedavgm", "--plugin")
    assert run_fedspim("run", "--resume", ALGORITHM, CHANNELS, cwd=tmp_path).returncode == 0
    assert len({path.read_bytes() for path in tmp_path.rglob("model.safetensors")}) == 1
    assert len(list(tmp_path.rglob("model.safetensors"))) == 2


def test_client_loads_only_its_command_line_plugins(processes, tmp_path):
    # The plugin is installed, so the server loads it without --plugin.
    site = tmp_path / "site/mine-1.0.dist-info"
    site.mkdir(parents=True)
    (site / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (site / "entry_points.txt").write_text("[fedspim.plugins]\nmine = own_model\n")
    source = (EXAMPLES / "own_model.py").read_text(encoding="utf-8")
    (site.parent / "own_model.py").write_text(source, encoding="utf-8")
    (tmp_path / "edited.py").write_text(source.replace("Tanh", "ReLU"), encoding="utf-8")
    (tmp_path / "windows.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    address = find_free_address()
    environment = os.environ | {"PYTHONPATH": str(site.parent)}
    server = processes.start("server", *create_small_options(model="example"), "--listen", address, env=environment)

    def start_client(*options):
        return processes.start("client", "--server", address, *options, env=environment)

    without_plugin = start_client()
    edited = start_client("--plugin=edited.py")
    assert_refused(without_plugin.finish(), "model example", "--plugin")
    assert_refused(edited.finish(), "model example", "different")
    admitted = start_client("--plugin=mine"), start_client("--plugin=windows.py")
    assert [process.finish().returncode for process in (*admitted, server)] == [0, 0, 0]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = (", "SyntaxError"),
        ("\n1 / 0", "in line 3: ZeroDivisionError"),
        ("api.register_scheme('fft_rule')(print)", "named 'fft_rule' already"),
        ("api.register_model('mine')(type('Mine', (api.Network,), {}))", "must define default_layers, design"),
        ("api.register_channel_model('a b')(print)", "needs a name"),
        ("api.register_scheme('mine')(lambda h, s: (h.mT, h[..., :9]))", "constant modulus"),
        ("api.register_scheme('mine')(lambda h, s: (h, h))", "must give precoders"),
    ],
)
def test_plugin_error_is_one_line(tmp_path, source, cause):
    np.save(tmp_path / "h.npy", api.simulate(1))
    (tmp_path / "mine.py").write_text(f"from fedspim import api\n{source}\n")
    assert_refused(
        run_fedspim("design", "h.npy", "--plugin=mine.py", "--scheme=mine", "--out=b.npz", cwd=tmp_path), cause
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["h.npy", "mine.py"]


def test_path_loss_does_not_mutate_a_channel_model_array(tmp_path):
    result = run_python(
        """
import numpy as np
from fedspim import api
cached = np.ones((1, 8, 9, 128), complex)
api.register_channel_model("cached")(lambda *arguments: cached)
print((api.simulate(1, channel_model="cached", path_loss=True) != 1).all(), (cached == 1).all())
""",
        cwd=tmp_path,
    )
    assert result.stdout == "True True\n"


def test_channel_model_may_return_only_matrices(tmp_path):
    shutil.copy(EXAMPLES / "own_channel_model.py", tmp_path)
    result = run_python(
        """
from own_channel_model import line_of_sight_and_reflection as draw
api.register_channel_model("bare")(lambda *arguments: draw(*arguments).matrices)
api.register_channel_model("wrong")(lambda *arguments: draw(*arguments).matrices.mT)
summary = api.train(channel_model="bare", preset="lean", trials=20).summary
print(round(summary.quality, 1), summary.recovery)
api.simulate(1, channel_model="wrong")
""",
        cwd=tmp_path,
    )
    assert result.stdout == "1.0 None\n"
    assert re.search(r"'wrong' must give finite numbers of shape \(1, 8, 9, 128\)", result.stderr)
