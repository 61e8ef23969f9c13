"""The page and the terminal text of runs that learned from RSRP."""

import shutil

import pytest

from fedspim import api
from fedspim.report.text import format_summary
from fedspim.runs.reader import RunReader
from support import ROOT, write_report
from support.pages import read_page_text
from support.rsrp import train_on_passes

PREDICTION_RUN = ROOT / "tests/data/prediction_format_4"
TRACKING_RUN = ROOT / "tests/data/tracking_format_4"


def test_several_runs_are_listed_and_their_names_stay_text(tmp_path):
    name = "_<script>alert(1)<script> $\\bad$ {{ 7*7 }} 实验"
    write_report([shutil.copytree(TRACKING_RUN, tmp_path / name), PREDICTION_RUN], tmp_path / "page.html")
    text = read_page_text(tmp_path / "page.html")
    assert f"A held-out pass: 1. {name}" in text
    assert "<script" not in (tmp_path / "page.html").read_text(encoding="utf-8")
    for run_directory in (PREDICTION_RUN, TRACKING_RUN):
        summary = RunReader(run_directory).read_outcome()
        assert f"{summary.top1:.3f} {summary.top3:.3f}" in text


@pytest.mark.parametrize("line_count", [1, 4])
def test_unfinished_run_has_no_verdict(tmp_path, line_count):
    run_directory = shutil.copytree(TRACKING_RUN, tmp_path / "run", ignore=shutil.ignore_patterns("*.json", "model*"))
    rounds_file = run_directory / "rounds.csv"
    rounds_file.write_text("".join(rounds_file.read_text().splitlines(keepends=True)[:line_count]))
    write_report([run_directory], tmp_path / "page.html")
    text = read_page_text(tmp_path / "page.html")
    assert "did not finish" in text
    assert "Verdict" not in text


def test_runs_on_channels_and_on_rsrp_are_not_mixed(tmp_path):
    with pytest.raises(api.FedspimError, match="share no metric"):
        write_report([PREDICTION_RUN, ROOT / "tests/data/run_format_1"], tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()


def test_run_without_held_out_passes_says_that_nothing_was_scored(tmp_path):
    with pytest.warns(UserWarning, match="held out"):
        summary = train_on_passes("tracking", rounds=1, validation_fraction=0, out=tmp_path / "run").summary
    assert "Nothing was scored" in format_summary(summary)
    write_report([tmp_path / "run"], tmp_path / "page.html")
    assert "nothing was scored" in read_page_text(tmp_path / "page.html")
