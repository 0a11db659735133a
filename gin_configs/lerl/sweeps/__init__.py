"""Sweeps for `lerl sweep`."""
