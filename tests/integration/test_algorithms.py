"""Real processes give the weights and the counts that one process gives."""

import numpy as np

from fedspim import api
from fedspim.runs.reader import RunReader
from support import create_small_options, find_free_address, load_weights, run_fedspim, start_counting_relay
from support.federations import PROBING, TINY, create_single_path_channels

TRAFFIC_FIELDS = {"total_symbols", "total_bytes", "symbols_by_user", "airtime_seconds"}


def assert_same_run(run_directory, expected):
    np.testing.assert_array_equal(load_weights(run_directory), expected.model.weights())
    assert RunReader(run_directory).read_outcome().model_dump(include=TRAFFIC_FIELDS) == expected.summary.model_dump(
        include=TRAFFIC_FIELDS
    )


def test_top_k_traffic_matches_a_counting_proxy(processes, tmp_path):
    settings = TINY | {"algorithm": "topk", "payload_bits": 8, "rounds": 30}
    address = find_free_address()
    server = processes.start("server", *create_small_options(**settings), "--listen", address, "--out", "run")
    server.wait_for_line("Waiting for users")
    with start_counting_relay(address) as (proxy, byte_counts):
        clients = [processes.start("client", "--server", proxy) for _ in range(2)]
        assert [process.finish().returncode for process in (server, *clients)] == [0, 0, 0]
    assert_same_run(tmp_path / "run", api.train(**settings))
    run = RunReader(tmp_path / "run")
    summary = run.read_outcome()
    control_bytes = [row.control_bytes for row in run.read_rounds()]
    # The clients are released after the summary is written, and receive heartbeats until then.
    assert -100 < byte_counts.total() - summary.total_bytes - summary.control_bytes < 0.15 * summary.control_bytes
    assert 0 < control_bytes[0] < control_bytes[15] < control_bytes[-1] < summary.control_bytes


def test_heterofl_on_a_probing_site_split_by_dirichlet(tmp_path):
    rng = np.random.default_rng(0)
    site = create_single_path_channels(rng.uniform(-0.9, 0.9, 60), rng.uniform(-20, 20, 60))
    np.save(tmp_path / "site.npy", site)
    settings = TINY | PROBING | {"algorithm": "heterofl", "local_steps": 2, "fit_to_link": "shares"}
    result = run_fedspim(
        "run", *create_small_options(**settings), "--data=site.npy", "--split=dirichlet", "--out=run", cwd=tmp_path
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert_same_run(tmp_path / "run", api.train(site, split="dirichlet", **settings))
