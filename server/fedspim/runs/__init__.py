"""The run directory and its records. Reading them does not import torch, so `fedspim log` starts quickly."""
