from erisk_client.lab.settings import SHORTEST_TOKEN, Secret

__all__ = ["SHORTEST_TOKEN", "Secret"]
