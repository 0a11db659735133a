"""The templates and scripts of the report's interactive parts."""
