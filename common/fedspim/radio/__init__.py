"""Arrays, channels, patterns, baseband precoding, spectral efficiency and error rates, in NumPy only."""

from fedspim.radio import channel_models, tr38901  # noqa: F401  Importing them registers their channel models.
