"""Commands that read a campaign and never write to it."""
