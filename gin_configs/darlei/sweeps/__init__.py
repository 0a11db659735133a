"""Sweeps for `darlei sweep`."""
