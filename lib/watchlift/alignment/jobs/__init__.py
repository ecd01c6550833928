"""The `train_behavior` and `align` jobs."""
