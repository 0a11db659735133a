"""Keeps a pool of worker processes, on this machine or on Ray."""
