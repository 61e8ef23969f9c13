import pytest

from fedspim.workflows.reproduce.runs import VARIANTS
from support import EXAMPLES, read_csv_rows, read_summary, run_fedspim

FIGURES = ["fig2_snr", "fig3_gain", "fig4_overhead", "estimate_snr", "quality_symbols", "uncalibrated"]
# The paper's cell and dataset, with few rounds, trials and samples per batch.
FAST_SETTINGS = [
    "rounds=1",
    "trials=20",
    "round_trials=2",
    "batch_size=4",
    "centralized_steps=1",
    "upload_search=false",
]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reproduce")
    options = [f"--set={setting}" for setting in FAST_SETTINGS]
    # With another seed, this run has other training channels than the runs that `reproduce` adds.
    assert run_fedspim("run", "--preset=paper", "--seed=1", *options, "--out=paper", cwd=directory).returncode == 0
    options += [f"--plugin={EXAMPLES}/own_scheme.py", "--paper-run=paper", "--out=out"]
    result = run_fedspim("reproduce", *options, cwd=directory)
    assert (result.returncode, result.stderr) == (0, "")
    assert "[41/41]" in result.stdout
    assert "Verdict" in result.stdout
    return directory / "out"


def find_claim(output_directory, fragment):
    (row,) = [row for row in read_csv_rows(output_directory / "claims.csv") if fragment in row["claim"]]
    return row


@pytest.mark.parametrize("name", FIGURES)
def test_figure_is_written_as_png_pdf_and_csv(output_directory, name):
    assert (output_directory / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert (output_directory / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    rows = read_csv_rows(output_directory / f"{name}.csv")
    assert len({row["curve"] for row in rows}) >= 3
    assert all(abs(float(row["y"])) < 1e10 for row in rows)


def test_figure_4_ends_at_formula_and_metered_totals(output_directory):
    rows = read_csv_rows(output_directory / "fig4_overhead.csv")
    final_values = {(row["panel"], row["curve"]): float(row["y"]) for row in rows}
    run_names = ["../paper", *(f"runs/{key}" for key in ("paper_no_dropout", "paper_centralized", *VARIANTS))]
    metered_totals = [read_summary(output_directory / name)["total_symbols"] for name in run_names]
    assert list(final_values.values()) == [480_153_600, 952_012_800, 5_292_480_000, *metered_totals]
    assert not (output_directory / "runs/paper_network").exists()


def test_paper_network_is_scored_on_training_and_test_channels(output_directory):
    rows = read_csv_rows(output_directory / "fig2_snr.csv")
    rate, difference = (
        float(row["y"]) for row in rows if "copies of training" in row["curve"] and float(row["x"]) == 20
    )
    expected_quality = read_summary(output_directory / "../paper")["seen_quality"]
    assert rate / (rate - difference) == pytest.approx(expected_quality, rel=1e-4)
    assert any("unseen channels" in row["curve"] for row in rows)
    figure = find_claim(output_directory, "keep that network's")["our_figure"]
    centralized_summary = read_summary(output_directory / "runs/paper_centralized")
    assert f"{centralized_summary['seen_quality']:.3f} on copies" in figure
    assert f"{centralized_summary['quality']:.3f} on unseen" in figure


def test_scheme_table_matches_run_summary(output_directory):
    rows = {row["scheme"]: row for row in read_csv_rows(output_directory / "schemes.csv") if row["snr_db"] == "20"}
    summary = read_summary(output_directory / "runs/federated")
    assert float(rows["federated"]["spectral_efficiency"]) == pytest.approx(summary["spectral_efficiency"])
    assert float(rows["federated"]["interval"]) == pytest.approx(summary["spectral_efficiency_interval"])
    assert {"alone", "noisy_mo", "mmwave_chains", "sine", "row_scaling", "paper_network", "codebook"} < rows.keys()
    cell = f"| {summary['spectral_efficiency']:.1f} ± {summary['spectral_efficiency_interval']:.2f} ("
    assert cell in (output_directory / "claims.md").read_text(encoding="utf-8")


def test_verdicts(output_directory):
    for fragment in ("at equal path gains", "P = 600,192"):
        assert find_claim(output_directory, fragment)["verdict"] == "holds"
    for fragment in ("MO as written", "own network"):
        assert find_claim(output_directory, fragment)["verdict"] == "not reproduced under our reading"
    skipped_claim = find_claim(output_directory, "full gradient")
    assert [row for row in read_csv_rows(output_directory / "claims.csv") if row["verdict"] == "not run"] == [
        skipped_claim
    ]
    assert "--set batch_size=96000" in skipped_claim["our_figure"]


def test_uncalibrated_table_counts_training_symbols(output_directory):
    symbols = {row["key"]: int(row["symbols"]) for row in read_csv_rows(output_directory / "uncalibrated_schemes.csv")}
    assert symbols["federated"] == read_summary(output_directory / "runs/uncalibrated")["total_symbols"]
    assert symbols["calibrated"] == 8 * 2 * 9 * 128 + 8 * 2 * 128
    assert symbols["alone"] == symbols["shrunk_one_beam"] == 0


def test_report_pairs_matching_runs(output_directory):
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "Metered, in Centralized." in page
    assert "Metered, in Federated, without dropout." in page
