"""Figures and the report. They read a run directory, also while it is being written."""
