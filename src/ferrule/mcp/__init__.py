"""The Model Context Protocol, as a client and as a server.

As a client, `config` reads the list of servers, `connections` keeps them open, `client` talks to one over
one of the `transports`, and `tools` and `results` turn what it offers into ferrule's tools and values.
As a server, `server` offers ferrule's tools, and `web` puts that behind HTTP.

The SDK takes a second to import, so it is not imported until it is used.
"""

from ferrule.mcp.connections import connect, connect_sync

__all__ = ["connect", "connect_sync"]
