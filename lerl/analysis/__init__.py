"""Reads run directories, finished or not, to report on them, score them and compare them."""
