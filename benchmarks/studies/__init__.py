"""Sweeps that answer a question, each with a row for every run in `benchmarks/results/`."""
