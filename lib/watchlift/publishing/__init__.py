"""One bundle a day for the ranker, and which of them is served."""
