"""The base station: the round loop, its transports, the overhead meter and the centralized baseline."""

import fedspim.core  # noqa: F401  Turns Flower's telemetry off before any module here imports Flower.
