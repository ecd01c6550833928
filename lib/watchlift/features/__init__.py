"""Windowed user and video features, and request labels."""
