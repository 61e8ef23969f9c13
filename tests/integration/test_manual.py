import re
import shlex

import numpy as np
import pytest

from support import ROOT, run_fedspim

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_tutorial_matches_run_output_and_designs_beams(default_run, tmp_path):
    run_directory, result = default_run
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    table, paths_csv = re.findall(r"```text\n(.*?)```", page, re.S)
    # The last digits of the loss and the rates depend on the processor.
    assert {line[:70] for line in table.splitlines()} <= {line[:70] for line in result.stdout.splitlines()}
    (tmp_path / "paths.csv").write_text(paths_csv)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/first").symlink_to(run_directory)
    design_command = re.findall("^fedspim (design .*)", page, re.M)[0]
    assert run_fedspim(*shlex.split(design_command), cwd=tmp_path).returncode == 0
    assert np.load(tmp_path / "beams.npz")["precoders"].shape == (2, 128, 2)
