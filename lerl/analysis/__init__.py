"""Reads run directories, finished or not: reports, evaluation and comparisons."""
