"""Shows a run's progress and results: statistics, figures, tables, the report and video."""
