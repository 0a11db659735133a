"""Gin, for both systems: from its text to settings, and back.

`read` turns files into bindings, with `parse` for the text and `files` for finding and ordering
them. `bind` gives each binding to a setting or to Gin, and asks `names` what a name stands for.
`write` makes a run's `config.gin`, and `runs` keeps that in force while the run goes. Only
`registry` touches Gin's global state.
"""
