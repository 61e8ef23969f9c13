"""The probing task: choose beams from the received powers of a few probes."""
