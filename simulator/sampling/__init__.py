"""Extrapolation of a long run from a sample of its units of work."""
