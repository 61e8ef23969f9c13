# Sourced by the other scripts: creates .venv from the pinned versions, and activates it.
# `use_environment dev` adds the test tools.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
read -r release <"$root/.python-version"

# The pinned libraries are built for this Python and these systems only.
require_supported() {
  RELEASE=$release "$1" - <<'PYTHON'
import os, platform, sys

release = os.environ["RELEASE"]
found = "Python %s on %s %s" % (platform.python_version(), platform.system(), platform.machine())
if "%d.%d" % sys.version_info[:2] != release:
    sys.exit("fedspim needs Python %s, not %s: name one with PYTHON=/path/to/python" % (release, found))
if (platform.system(), platform.machine()) not in [("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64")]:
    sys.exit("fedspim needs Linux on x86-64 or Arm, or a Mac with Apple silicon, not %s: use Docker" % found)
PYTHON
}

use_environment() {
  local venv=$root/.venv extra=${1:-} python=${PYTHON:-python$release} wanted
  # The path is part of the stamp, because a moved or copied environment still points at the old clone.
  wanted="$root $(cat "$root"/{.python-version,pyproject.toml,constraints.txt} | cksum)"
  local installed=$venv/installed${extra:+-$extra}

  # An environment that was given the GPU build keeps it.
  if [[ ! -f $installed || $(<"$installed") != "$wanted" || (${FEDSPIM_GPU:-0} == 1 && ! -f $venv/gpu) ]]; then
    if ! command -v "$python" >/dev/null; then
      echo "fedspim needs Python $release, and there is no $python: name one with PYTHON=/path/to/python" >&2
      exit 1
    fi
    require_supported "$python" || exit 1
    echo "Installing fedspim's pinned dependencies into .venv. This happens once, and takes a few minutes." >&2
    [[ ! -f $venv/gpu ]] || local -x FEDSPIM_GPU=1
    if [[ ! -d $venv/lib/python$release || (-f $venv/installed && $(<"$venv/installed") != "$root "*) ]]; then
      rm -rf "$venv"
    fi
    [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
    "$root/scripts/install-torch.sh" "$venv/bin/python" >&2
    "$venv/bin/python" -m pip install --disable-pip-version-check \
      --constraint "$root/constraints.txt" --editable "$root${extra:+[$extra]}" >&2
    [[ ${FEDSPIM_GPU:-0} != 1 ]] || touch "$venv/gpu"
    echo "$wanted" | tee "$venv/installed" >"$installed"
  fi
  export PATH=$venv/bin:$PATH
}
