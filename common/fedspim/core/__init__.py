"""Utilities for all packages: errors, files, limits, seeds, versions, plugins and process set-up."""

import os

# Flower reads these on import. fedspim connects only to its own base station and clients.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
