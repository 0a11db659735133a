"""Evidence that both systems suit a GPU: `compiling.py` without one, `__main__.py` with one."""
