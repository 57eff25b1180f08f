from erisk_client.lab.client import next_step

__all__ = ["next_step"]
