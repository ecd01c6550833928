"""Storage: Delta tables, the ledger, artifacts and the user's sources. Start at `lake.lake`."""
