"""The Model Context Protocol, both ways. The SDK takes a second to import, so it waits until it is used."""

from ferrule.mcp.servers import connect, connect_sync

__all__ = ["connect", "connect_sync"]
