"""The examples of docs/python.md."""

import re

from support import ROOT


def test_manual_examples_print_documented_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.S))
    exec(code, {})
    expected = re.findall(r"^print\(.*\)  # (.*)$", code, re.M)
    assert len(expected) > 5
    assert capsys.readouterr().out.splitlines() == expected
