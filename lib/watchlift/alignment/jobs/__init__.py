"""The `train_behavior` and `align` jobs."""

from watchlift.alignment.jobs.aligning import align
from watchlift.alignment.jobs.training import train_behavior

__all__ = ["align", "train_behavior"]
