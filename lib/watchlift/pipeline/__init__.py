"""Running, checking and maintaining the whole pipeline."""
