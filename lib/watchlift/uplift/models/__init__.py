"""Learning from a flat trial table. No Spark, and scoring a default model needs only NumPy."""
