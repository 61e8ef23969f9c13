import json
import re

import pytest

from fedspim.report.page import write_page
from fedspim.report.runs import load_run
from support import ROOT, assert_refused, create_small_options, read_summary, run_fedspim, write_report
from support.pages import read_page_text

STORED_RUN = ROOT / "tests/data/run_format_1"


def test_run_writes_self_contained_page_with_verdict_first(default_run):
    run_directory, _ = default_run
    page = run_directory / "report.html"
    sources = re.findall(r'(?:src|href)="([^"]*)', page.read_text(encoding="utf-8"))
    assert [source[:19] for source in sources] == ["data:image/svg+xml;"] * 4
    verdict = ["Verdict", f"{read_summary(run_directory)['quality']:.3f}", "130,560", "22.6×", "6.22× fewer"]
    comparison = ["Like for like", "2,951,680", "258,560", "smallest upload", "No training"]
    sections = ["Assumptions", "Overhead by round", "against SNR", "share", "Beam patterns"]
    text = read_page_text(page)
    assert re.search(".*".join(map(re.escape, verdict + comparison + sections)), text)
    assert "40,537" not in text


def test_cheaper_baselines_are_measured(default_run):
    run_directory, _ = default_run
    summary = read_summary(run_directory)
    baselines = json.loads((run_directory / "baselines.json").read_text())
    upload = baselines["smallest_upload"]
    assert upload["reached"]
    assert upload["quality"] == pytest.approx(summary["quality"], abs=0.004)
    assert upload["total_symbols"] == upload["channels"] * 2 * 9 * 128 + 8 * 320 < summary["total_symbols"]
    assert baselines["fft_rule"]["quality"] == pytest.approx(1, abs=0.002)
    assert f"{upload['total_symbols']:,}" in read_page_text(run_directory / "report.html")


def test_only_different_scenarios_are_marked(default_run, tmp_path):
    page = tmp_path / "report.html"
    assert run_fedspim("report", default_run[0], STORED_RUN, cwd=tmp_path).returncode == 0
    assert "Unlike scenarios" in read_page_text(page)
    assert "users (2 against 8)" in read_page_text(page)
    write_report([STORED_RUN, STORED_RUN], page)
    assert "nlike" not in read_page_text(page)


def test_no_learning_warning_precedes_summary_and_verdict(tmp_path):
    result = run_fedspim(
        "run", *create_small_options(learning_rate=1e-6, rounds=10, channels_per_user=200), "--out", tmp_path
    )
    assert result.returncode == 0
    assert read_summary(tmp_path)["learned"] is False
    assert re.search(r"\nWarning: This run did not learn: its round quality went from .*\nSummary", result.stdout, re.S)
    assert re.search("This run did not learn.*Verdict", read_page_text(tmp_path / "report.html"))


def test_format_3_searches_are_tuned_or_flagged(tmp_path):
    run_directory = ROOT / "tests/data/run_format_3"
    write_report([run_directory], tmp_path / "tuned.html")
    assert "highest rate net of pilots" in read_page_text(tmp_path / "tuned.html")
    stored_run = load_run(run_directory, "run")
    assert stored_run.baselines.probing.quality_by_symbols[20]["The model"][0][0] == 8 * 16
    write_page([stored_run], tmp_path / "stored.html")
    assert "may not be their best" in read_page_text(tmp_path / "stored.html")


def test_missing_run_is_rejected(tmp_path):
    assert_refused(run_fedspim("report", STORED_RUN, "missing", cwd=tmp_path), "no run directory at missing")
