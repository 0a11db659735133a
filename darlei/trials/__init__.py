"""Tests given bodies outside evolution: on other tasks, against each other, and trained again."""
