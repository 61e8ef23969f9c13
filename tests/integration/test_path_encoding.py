"""Every path on the command line may contain bytes that are not UTF-8."""

import os
import shutil
import sys

import numpy as np
import pytest

from fedspim import api
from support import EXAMPLES, create_small_options, run_fedspim

NAME = os.fsdecode(b"caf\xe9")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_commands_accept_non_utf8_paths(tmp_path):
    directory = tmp_path / NAME
    directory.mkdir()
    np.save(directory / f"{NAME}.npy", api.simulate(20, users=2, tx_antennas=16, rx_antennas=2).reshape(-1, 2, 16))
    (directory / f"{NAME}.toml").write_text("seed = 1")
    shutil.copy(EXAMPLES / "own_scheme.py", directory / f"{NAME}.py")
    commands = [
        [
            "run",
            *create_small_options(),
            f"--config={NAME}.toml",
            f"--data={NAME}.npy",
            f"--plugin={NAME}.py",
            f"--out={NAME}",
        ],
        ["design", f"{NAME}.npy", f"--model={NAME}", f"--out={NAME}.npz"],
        ["credentials", "create", f"{NAME}.credentials", "--users=2", "--host=localhost"],
    ]
    for command in commands:
        result = run_fedspim(*command, cwd=directory, env=os.environ | {"PYTHONIOENCODING": "utf-8:strict"})
        assert (result.returncode, result.stderr) == (0, "")
    assert "caf\\xe9" in (directory / NAME / "report.html").read_text(encoding="utf-8")
