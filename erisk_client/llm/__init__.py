"""Asking a large language model, for the scorer, the feature and a team's own code."""
