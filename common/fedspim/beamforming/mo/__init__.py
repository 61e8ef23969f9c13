"""Analog beams by manifold optimization (MO): the labels, and the model-based scheme."""
