"""The signSGD example through the command: over the network, in a sweep, and stored without its plugin."""

import numpy as np

from fedspim import api
from fedspim.runs.reader import RunReader
from support import (
    EXAMPLES,
    assert_refused,
    create_small_options,
    find_free_address,
    load_weights,
    read_csv_rows,
    run_fedspim,
)
from support.federations import TINY, restore_plugin_registries

PLUGIN = EXAMPLES / "sign_sgd.py"


def test_remote_clients_match_one_process_and_the_run_opens_without_the_plugin(processes, tmp_path):
    values = TINY | {"algorithm": "signsgd", "sign_noise": 0.5}
    address = find_free_address()
    server = processes.start(
        "server", "--plugin", PLUGIN, *create_small_options(**values), "--listen", address, "--out=run"
    )
    server.wait_for_line("Waiting for users")
    clients = [processes.start("client", "--plugin", PLUGIN, "--server", address) for _ in range(2)]
    assert [process.finish().returncode for process in (server, *clients)] == [0, 0, 0]

    with restore_plugin_registries():
        api.load_plugin(PLUGIN)
        expected = api.train(**values)
    np.testing.assert_array_equal(load_weights(tmp_path / "run"), expected.model.weights())
    summary = RunReader(tmp_path / "run").read_outcome()
    assert summary.total_bytes == 2 * (4 * (160 // 8 + 4 * 160) + 4 * 320)
    assert summary.airtime_seconds == expected.summary.airtime_seconds
    for command in ("log", "report"):
        result = run_fedspim(command, "run", cwd=tmp_path)
        assert (result.returncode, result.stderr) == (0, "")
    assert_refused(run_fedspim("run", "--config=run/config.toml", cwd=tmp_path), "sign_noise", "--plugin")


def test_sweep_varies_the_noise(tmp_path):
    options = [*create_small_options(algorithm="signsgd", rounds=30, trials=50), "--vary=sign_noise=0,100", "--seeds=1"]
    result = run_fedspim("sweep", "--plugin", PLUGIN, *options, "--out", tmp_path / "sweep")
    assert result.returncode == 0, result.stderr
    noiseless, noisy = read_csv_rows(tmp_path / "sweep/sweep.csv")
    assert (noiseless["step"], noisy["step"]) == ("sign_noise = 0", "sign_noise = 100")
    assert noiseless["total_bytes"] == noisy["total_bytes"]
    assert float(noiseless["quality"]) > max(0.95, float(noisy["quality"]))
