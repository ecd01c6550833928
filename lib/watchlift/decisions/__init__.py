"""CDUM's second half: FIC, and the arm for each request."""
