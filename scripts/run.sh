#!/usr/bin/env bash
# Train with local processes. Takes the options of `fedspim run`.
exec "$(dirname "$0")/fedspim.sh" run "$@"
