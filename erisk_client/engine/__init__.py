"""The runtime that steps a graph of features, scorers and policies through rounds."""
