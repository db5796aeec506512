"""`ferrule serve`."""

import os
import signal
import sys
from typing import Annotated, Any, TextIO

import typer

from ferrule.cli import options
from ferrule.errors import FerruleError


def serve(
    tools: options.Tools = None,
    http: Annotated[bool, typer.Option("--http", help="Use HTTP, as --host and --port also do.")] = False,
    host: Annotated[
        str | None, typer.Option(help="Beyond loopback, needs a token.  [default: 127.0.0.1]")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="0 takes a free one.  [default: 8000]")
    ] = None,
    token: Annotated[
        str | None,
        typer.Option(
            envvar="FERRULE_MCP_TOKEN", help="Clients' bearer token. Prefer the variable: ps shows options."
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="Another name that Host and Origin may give. Repeatable.")
    ] = None,
    client_approves: Annotated[
        bool, typer.Option("--client-approves", help="Run calls that need approval: the client asks first.")
    ] = False,
    max_result_chars: Annotated[int, typer.Option(min=1, help="A longer result is read in pages.")] = 30_000,
    verbose: options.Verbose = False,
) -> None:
    """Offer the tools as an MCP server, over stdio or HTTP."""
    import asyncio

    from ferrule.cli.loading import open_tools
    from ferrule.mcp.connections import requires_mcp_extra

    if not tools:
        raise typer.BadParameter("name the tools with -t")
    with requires_mcp_extra():
        from ferrule.mcp.server import make_server, serve_stdio
    uses_http = http or host is not None or port is not None
    protocol_output = None if uses_http else _take_stdout()
    with open_tools(tools) as loaded:
        server = make_server(
            loaded.tools, deps=loaded.deps, client_approves=client_approves, max_result_chars=max_result_chars
        )
        if protocol_output is None:
            if port is None:
                port = 8000
            _serve_http(
                server, host=host or "127.0.0.1", port=port, token=token, allowed_hosts=allow_host or []
            )
        else:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a read of stdin cannot be cancelled
            asyncio.run(serve_stdio(server, protocol_output))


def _take_stdout() -> TextIO:
    """Keep stdout for the protocol. What tools or their children print, from import on, goes to stderr."""
    protocol_output = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return protocol_output


def _serve_http(server: Any, *, host: str, port: int, token: str | None, allowed_hosts: list[str]) -> None:
    from ferrule.mcp.web import listen, serve_http

    if token is not None:
        token = token.strip()
        if not token:
            raise typer.BadParameter("it is blank", param_hint="--token")
    try:
        with options.as_usage_error(option="--host"):
            listener = listen(host, port, token)
    except OSError as error:
        raise FerruleError(f"cannot listen on port {port} of {host}: {error.strerror}") from None
    address = f"[{host}]" if ":" in host else host
    print(f"Serving MCP at http://{address}:{listener.getsockname()[1]}/mcp", file=sys.stderr)
    serve_http(server, listener, token, [address, *allowed_hosts])
