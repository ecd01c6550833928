"""The trial table and the scores as DataFrames."""
