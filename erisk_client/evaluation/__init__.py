"""The lab's measures, and stored campaigns measured by them."""

# Here, so that --help can show it without loading NumPy.
PENALTY = 0.0078
"""The lab's p: how fast speed falls as a true positive's alert gets later."""
