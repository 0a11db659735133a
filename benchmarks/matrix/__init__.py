"""The matrix of speed: each feature through each interface, beside its peer or its floor."""
