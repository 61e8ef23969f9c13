import pytest

from support import ROOT, assert_refused, read_csv_rows, run_fedspim


def test_model_and_baselines_are_measured_at_equal_bits(tmp_path):
    result = run_fedspim("ber", ROOT / "tests/data/run_format_2", "--snr=30,10", "--set=trials=40", "--out", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    rows = {
        (row["scheme"].partition(" [")[0], float(row["snr_db"])): row for row in read_csv_rows(tmp_path / "ber.csv")
    }
    assert {float(row["bits_per_use"]) for row in rows.values()} == {3}
    for (label, _), row in rows.items():
        assert float(row["bit_low"]) <= float(row["bit"]) < float(row["bit_high"])
        assert label in result.stdout
    bit_error_rates = {key: float(row["bit"]) for key, row in rows.items()}
    for method in ("the model", "MO"):
        assert bit_error_rates[f"Adaptive SPIM, {method}", 10] < 1.1 * bit_error_rates["One beam", 10]
        assert bit_error_rates[f"Adaptive SPIM, {method}", 30] == 0 < bit_error_rates[f"Uniform SPIM, {method}", 30]
    assert float(rows["One beam", 30]["mutual_information"]) == pytest.approx(3, abs=1e-3)
    assert "PE-AltMin" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (tmp_path / "error_rates.png").exists()


@pytest.mark.parametrize(
    ("argument", "message"), [("--snr=low", "--snr"), ("--errors=0", "--errors"), ("missing", "no run")]
)
def test_invalid_argument_is_named(tmp_path, argument, message):
    assert_refused(run_fedspim("ber", argument, cwd=tmp_path), message)
