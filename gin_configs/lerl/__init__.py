"""Gin files for LERL."""
