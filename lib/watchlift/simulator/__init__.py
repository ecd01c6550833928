"""A simulated video platform whose true effects are known. It needs NumPy and Arrow only."""

from watchlift.simulator.files import simulate
from watchlift.simulator.truth import recovery

__all__ = ["recovery", "simulate"]
