"""The tasks that learn from tables of RSRP: beam prediction and beam tracking."""
