import os

from support import ROOT, create_small_options, run_fedspim, wait_until


def test_log_prints_rounds_and_summary_without_torch():
    result = run_fedspim("log", ROOT / "tests/data/run_format_1", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    lines = result.stdout.splitlines()
    assert lines[6].split()[:4] == ["round", "users", "down", "up"]
    assert lines[37].split()[:7] == ["30/30", "2", "320", "320", "19,200", "921,600", "48.0x"]
    assert "19,840" in result.stdout
    assert "pydantic" in result.stderr
    assert " torch" not in result.stderr


def test_follow_prints_active_run_until_it_ends(processes, tmp_path):
    run = processes.start("run", *create_small_options(rounds=40), "--out", "run")
    wait_until((tmp_path / "run/rounds.csv").exists)
    followed = run_fedspim("log", "run", "--follow", cwd=tmp_path)
    assert run.finish().returncode == 0
    assert "Summary: 40 federated rounds" in followed.stdout
    assert followed.stdout == run_fedspim("log", "run", cwd=tmp_path).stdout
