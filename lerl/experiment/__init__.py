"""What running an experiment needs, whichever system it trains."""
