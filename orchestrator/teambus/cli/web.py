"""`teambus web`."""

import os
import re
from typing import Annotated

import typer

from teambus.cli.console import Nats, command, say
from teambus.local.signals import stop_on_signals
from teambus.web.openai_api import GRACE_SECONDS
from teambus.web.server import serve
from teambus_protocol.schema.errors import InvalidInput


@command
async def web(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8400,
    host: Annotated[str, typer.Option(help="Any address but loopback needs TEAMBUS_WEB_TOKEN.")] = "127.0.0.1",
    allow_host: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A name that it is reached by.")] = None,
    a2a_approvals: Annotated[bool, typer.Option("--a2a-approvals", help="Let A2A callers decide approvals.")] = False,
    grace: Annotated[
        float, typer.Option(min=0, max=600, metavar="S", help="How long an OpenAI caller who left has to come back.")
    ] = GRACE_SECONDS,
    nats: Nats = None,
) -> None:
    """Serve the web page, the OpenAI-compatible API, A2A, MCP, /healthz and /metrics."""
    await serve(
        host=host,
        port=port,
        token=_token(),
        allowed_hosts=allow_host or [],
        a2a_approvals=a2a_approvals,
        grace=grace,
        url=nats,
        stop=stop_on_signals(),
        ready=lambda address: say(f"teambus: the web server is ready on {address}"),
    )


def _token() -> str | None:
    """Whoever set it to nothing, or under a name that is nearly right, meant the server to be closed."""
    token = os.environ.get("TEAMBUS_WEB_TOKEN")
    if token == "":
        raise InvalidInput("TEAMBUS_WEB_TOKEN is empty. Set it to a secret, or unset it to serve without one.")
    if token is None:
        for name in os.environ:
            if re.fullmatch(r"TEAM_?BUS\w*(TOKEN\w*|WEB_?(SECRET|KEY|PASSWORD))", name, re.IGNORECASE):
                raise InvalidInput(f"{name} is not a setting. The web server's token is TEAMBUS_WEB_TOKEN.")
    return token
