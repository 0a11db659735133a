"""Speed beside the peers, and the costs of a run. `python -m benchmarks.speed --help` says how."""
