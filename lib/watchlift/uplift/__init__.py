"""Who should get which arm: uplift models (CDUM's CPM), and the verdict on them."""
