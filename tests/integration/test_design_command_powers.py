"""`fedspim design` on a table of powers."""

import numpy as np
import pytest
import scipy.io

from fedspim import api
from support import assert_refused, run_fedspim
from support.sites import TINY

POWERS = np.array([[1234.5, 12.25, 3.5, 2210.75], [2.5, 15000.5, 41.125, 7.5], [9.75, 1.5, 300.25, 2.25]])


POWERS_DB = 10 * np.log10(POWERS)


def format_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    api.train(preset="probing", out=(directory := tmp_path_factory.mktemp("run")), **TINY)
    return directory


def test_command_reports_rows_and_writes_ids_as_text(run, tmp_path):
    rows = [[name, *row] for name, row in zip(["007", "Zoë", "12"], POWERS_DB - 100, strict=True)]
    (tmp_path / "p.csv").write_text("beam,10,20,30,40\n" + format_csv(rows), encoding="utf-8")
    arguments = ["design", "p.csv", "--model", run, "--out", "b.mat", "--unit", "dBm", "--noise-dbm", "-100"]
    assert_refused(run_fedspim(*arguments, cwd=tmp_path), "--header to read 3 rows")
    result = run_fedspim(*arguments, "--header", cwd=tmp_path)
    assert "3 rows of 4 powers with the unit dbm (lines 2 to 4)" in result.stdout
    assert "y = wᴴ H f x" in result.stdout
    beams = scipy.io.loadmat(tmp_path / "b.mat")
    assert np.strings.strip(beams["ids"]).tolist() == ["007", "Zoë", "12"]
    np.testing.assert_allclose(beams["precoders"], api.load_model(run).predict_precoders(POWERS), atol=1e-5)
