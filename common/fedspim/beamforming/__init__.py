"""Analog beams that need no training: MO, simple rules, calibration and adaptive SPIM."""
