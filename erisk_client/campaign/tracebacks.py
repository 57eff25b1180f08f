"""Moved to `launch`."""

from erisk_client.campaign.launch import keeping_traceback

__all__ = ["keeping_traceback"]
