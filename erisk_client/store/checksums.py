"""Moved to `schema`."""

from erisk_client.store.schema import CHECKED, checksums_of, describe

__all__ = ["CHECKED", "checksums_of", "describe"]
