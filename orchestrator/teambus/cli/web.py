"""`teambus web`."""

import os
from typing import Annotated

import typer

from teambus.cli.console import Nats, command, say


@command
async def web(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8400,
    host: Annotated[str, typer.Option(help="Any address but loopback needs TEAMBUS_WEB_TOKEN.")] = "127.0.0.1",
    allow_host: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A name that it is reached by.")] = None,
    nats: Nats = None,
) -> None:
    """Serve the web page, the OpenAI-compatible API, /healthz and /metrics."""
    from teambus.local.jobs import stop_on_signals
    from teambus.web.server import serve

    await serve(
        host=host,
        port=port,
        token=os.environ.get("TEAMBUS_WEB_TOKEN") or None,
        allowed_hosts=allow_host or [],
        url=nats,
        stop=stop_on_signals(),
        ready=lambda address: say(f"teambus: the web server is ready on {address}"),
    )
