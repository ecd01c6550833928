"""Alignment on NumPy arrays: summaries, estimators, the behaviour model and the evidence."""
