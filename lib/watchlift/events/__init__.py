"""From a raw watch log to clean events."""
