"""The settings of a run: typed groups in the code, and flat keys for users."""
