"""Holds what both systems need to run an experiment. It knows neither of them."""
