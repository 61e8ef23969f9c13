"""Workflows that combine the server and client packages: training, design, scoring, sweeps and the paper's study.

They return their results and log only their progress. `fedspim.cli` formats the results.
"""
