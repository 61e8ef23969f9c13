#!/usr/bin/env bash
# Lint, check types and run the unit tests. With --all first, the integration tests run too. Other arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
use_environment dev
cd "$root"

selection=(--ignore tests/integration)
if [[ ${1:-} == --all ]]; then
  selection=()
  shift
fi

ruff check .
ruff format --check .
mypy
pytest --numprocesses 2 --dist loadfile ${selection[@]+"${selection[@]}"} "$@"
