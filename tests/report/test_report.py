import re
import shutil
from dataclasses import replace

import pytest

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.learning.learner import Learner
from fedspim.report.page import write_page
from fedspim.report.runs import find_matching_run, load_run
from support import ROOT, write_report
from support.pages import read_page_text

STORED_RUN = ROOT / "tests/data/run_format_1"


class PluginSettings(Settings):
    sign_step: float = 0.25


def add_plugin_setting(run, name, sign_step):
    return replace(run, name=name, settings=PluginSettings(**run.settings.model_dump(), sign_step=sign_step))


def test_run_name_is_escaped(tmp_path):
    name = "_<script>alert(1)<script> $\\bad$ {{ 7*7 }} 实验"
    write_report([shutil.copytree(STORED_RUN, tmp_path / name)], tmp_path / "page.html")
    assert name in read_page_text(tmp_path / "page.html")
    assert "<script" not in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("line_count", [1, 2, 9])
def test_unfinished_run_has_no_verdict(tmp_path, line_count):
    run_directory = shutil.copytree(STORED_RUN, tmp_path / "run", ignore=shutil.ignore_patterns("*.json", "model*"))
    rounds_file = run_directory / "rounds.csv"
    rounds_file.write_text("".join(rounds_file.read_text().splitlines(keepends=True)[:line_count]))
    page = tmp_path / "page.html"
    write_report([run_directory], page)
    assert "did not finish" in read_page_text(page)
    assert "Verdict" not in read_page_text(page)
    write_report([run_directory, STORED_RUN], page)
    assert "Verdict" in read_page_text(page)


def test_missing_baselines_are_scored_without_training(tmp_path, monkeypatch):
    monkeypatch.delattr(Learner, "gradient")
    run_directory = shutil.copytree(STORED_RUN, tmp_path / "run", ignore=shutil.ignore_patterns("baselines.json"))
    write_report([run_directory], tmp_path / "page.html")
    expected = r"smallest upload Not searched.* FFT rule No training: it sends nothing. 0 0 0.99"
    assert re.search(expected, read_page_text(tmp_path / "page.html"))


def test_plugin_setting_is_listed_when_absent_from_some_runs(tmp_path):
    run = load_run(STORED_RUN, "plain")
    write_page([run, add_plugin_setting(run, "plugin", 0.5)], tmp_path / "page.html")
    text = read_page_text(tmp_path / "page.html")
    assert "The runs differ in sign_step" in text
    assert "sign_step – 0.5" in text


@pytest.mark.parametrize("key", ["batch_size", "learning_rate", "noisy_copies", None])
def test_matching_run_may_differ_only_in_seed(key):
    run = load_run(STORED_RUN, "run")
    overrides = {"dropout": 0} | ({key: 2 * getattr(run.settings, key)} if key else {"seed": 1})
    other = replace(run, settings=run.settings.model_copy(update=overrides))
    assert find_matching_run(run, [run, other], "federated", 0) is (None if key else other)


def test_matching_run_has_equal_plugin_settings():
    stored_run = load_run(STORED_RUN, "run")
    run, equal, different = (add_plugin_setting(stored_run, "run", step) for step in (0.5, 0.5, 0.25))
    assert find_matching_run(run, [different, equal], "federated", run.settings.dropout) is equal


@pytest.mark.parametrize("name", ["config.toml", "rounds.csv", "summary.json", "baselines.json", "model.safetensors"])
def test_error_names_corrupt_file(tmp_path, name):
    run_directory = shutil.copytree(STORED_RUN, tmp_path / "run")
    (run_directory / name).write_bytes(b"\xff\x00 invalid\n")
    with pytest.raises(FedspimError, match=re.escape(name)):
        write_report([run_directory], tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()


def test_unrelated_output_file_is_not_replaced(tmp_path):
    path = tmp_path / "notes.html"
    path.write_text("notes")
    with pytest.raises(FedspimError, match="not a fedspim report"):
        write_report([STORED_RUN], path)
    assert path.read_text() == "notes"
