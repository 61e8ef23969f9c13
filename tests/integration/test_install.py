import os
import subprocess
import sys
import sysconfig
import venv

import pytest

from support import ROOT, assert_refused, copy_project, create_small_options, read_summary


def run_checked(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_outside_checkout(tmp_path, source):
    project = copy_project(tmp_path / "project")
    venv_directory = tmp_path / "env"
    pip = [sys.executable, "-m", "pip"]
    offline_options = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        run_checked(*pip, "wheel", *offline_options, "--wheel-dir", tmp_path, project, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for step in (["init"], ["add", "."], ["commit", "--message", "test"]):
            run_checked(*git, *step, cwd=project)
        package = f"git+{project.as_uri()}"

    # The new environment imports this one's dependencies, but not its editable install of the checkout.
    venv.create(venv_directory, symlinks=True)
    (site_packages,) = venv_directory.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = venv_directory / "bin/python"
    run_checked(python, "-m", "pip", "install", *offline_options, "--ignore-installed", package, cwd=tmp_path)
    project.rename(tmp_path / "moved")

    assert str(site_packages) in run_checked(
        python, "-c", "import fedspim.server as s; print(s.__file__)", cwd=tmp_path
    )
    assert {path.name for path in site_packages.iterdir() if path.suffix == ""} == {"fedspim"}
    plugin_option = f"--plugin={ROOT}/scripts/examples/own_scheme.py"
    run_checked(
        venv_directory / "bin/fedspim", "run", plugin_option, *create_small_options(), "--out", "run", cwd=tmp_path
    )
    assert read_summary(tmp_path / "run")["rounds"] == 3


def create_fake_python(directory, body):
    (directory / "python").write_text(f"#!/bin/sh\n{body}\n")
    (directory / "python").chmod(0o755)
    return directory / "python"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a CUDA build to avoid")
@pytest.mark.parametrize(
    ("gpu", "index_status", "expected_indexes"),
    [("0", 0, ["cpu"]), ("0", 1, ["cpu", "default"]), ("1", 0, ["default"])],
)
def test_torch_index_selection(tmp_path, gpu, index_status, expected_indexes):
    python = create_fake_python(
        tmp_path, f'case "$*" in *whl/cpu*) echo cpu; exit {index_status};; *2.16.0) echo default;; esac'
    )
    result = subprocess.run(
        [ROOT / "scripts/install-torch.sh", python],
        env=os.environ | {"FEDSPIM_GPU": gpu},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout.split()) == (0, expected_indexes)
    assert ("3 GB" in result.stderr) == bool(index_status)


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ("sys.version_info = (3, 13)", "needs Python 3.14"),
        ("sys.version_info = (3, 15)", "needs Python 3.14"),
        ("platform.system, platform.machine = lambda: 'Darwin', lambda: 'x86_64'", "Apple silicon"),
    ],
)
def test_unsupported_python_is_rejected(tmp_path, patch, cause):
    project = copy_project(tmp_path / "project")
    python = create_fake_python(
        tmp_path, f'exec {sys.executable} -c "import platform, sys; {patch}; exec(sys.stdin.read())"'
    )
    environment = os.environ | {"PYTHON": str(python)}
    assert_refused(subprocess.run([project / "scripts/run.sh"], env=environment, capture_output=True, text=True), cause)
    assert not (project / ".venv").exists()


@pytest.mark.parametrize(("release", "is_reused"), [("3.11", False), ("3.14", True)])
def test_venv_of_other_python_version_is_recreated(tmp_path, release, is_reused):
    project = copy_project(tmp_path / "project")
    libraries = project / f".venv/lib/python{release}"
    libraries.mkdir(parents=True)
    python = create_fake_python(tmp_path, '[ "$2" != venv ] || exit 7')
    result = subprocess.run([project / "scripts/run.sh"], env=os.environ | {"PYTHON": str(python)}, capture_output=True)
    assert (result.returncode, libraries.exists()) == (7, is_reused)
