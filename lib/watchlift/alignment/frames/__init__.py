"""Alignment on Spark DataFrames."""
