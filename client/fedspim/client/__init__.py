"""The client: local training, and the connection to the base station."""

import fedspim.core  # noqa: F401  Turns Flower's telemetry off before any module here imports Flower.
