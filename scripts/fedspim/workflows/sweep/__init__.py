"""`fedspim sweep`: train over a grid of settings, and chart quality against communication overhead."""
