"""Live campaigns, replays and rebuilds: the loops that step the engine and store its rounds."""
