#!/usr/bin/env bash
# Any fedspim command, from this clone's own environment.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
use_environment
exec fedspim "$@"
