"""What a team extends or is handed: features, scorers, policies and their inputs."""
