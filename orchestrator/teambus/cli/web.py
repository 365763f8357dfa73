"""`teambus web`."""

import contextlib
import os
import re
import secrets
import tempfile
from typing import Annotated

import typer

from teambus.cli.console import Nats, check_address, command, say
from teambus.local.signals import stop_on_signals
from teambus.web.openai_api import GRACE_SECONDS
from teambus.web.server import serve
from teambus.web.tokens import VARIABLES, Role, Tokens
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.folders import cache_folder


@command
async def web(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8400,
    host: Annotated[str, typer.Option(callback=check_address, help="The address to listen on.")] = "127.0.0.1",
    allow_host: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A name that it is reached by.")] = None,
    no_token: Annotated[bool, typer.Option("--no-token", help="Let in any user of this machine.")] = False,
    a2a_approvals: Annotated[bool, typer.Option("--a2a-approvals", help="Let A2A callers decide approvals.")] = False,
    grace: Annotated[
        float, typer.Option(min=0, max=600, metavar="S", help="How long an OpenAI caller who left has to come back.")
    ] = GRACE_SECONDS,
    nats: Nats = None,
) -> None:
    """Serve the web page, the OpenAI-compatible API, A2A, MCP, /healthz and /metrics."""
    given = _given_tokens(no_token)
    made = None if "web" in given or no_token else _lasting_token()

    def ready(address: str) -> None:
        sign_in = f"\nSign in at {address}/#token={made}\nIts token, for API clients: {made}" if made else ""
        say(f"teambus: the web server is ready on {address}{sign_in}")

    await serve(
        host=host,
        port=port,
        tokens=Tokens({"web": made, **given} if made else given),
        allowed_hosts=allow_host or [],
        a2a_approvals=a2a_approvals,
        grace=grace,
        url=nats,
        stop=stop_on_signals(),
        ready=ready,
    )


def _given_tokens(no_token: bool) -> dict[Role, str]:
    """Whoever set one to nothing, or under a name that is nearly right, meant to choose a token."""
    given = {role: os.environ[name] for role, name in VARIABLES.items() if name in os.environ}
    for role, token in given.items():
        if not token:
            without = "have one made" if role == "web" else "go without it"
            raise InvalidInput(f"{VARIABLES[role]} is empty. Set it to a secret, or unset it to {without}.")
    if "web" in given and no_token:
        raise InvalidInput("TEAMBUS_WEB_TOKEN is set, and --no-token is given. Leave one of them out.")
    for name in () if "web" in given else os.environ.keys() - VARIABLES.values():
        if re.fullmatch(r"TEAM_?BUS\w*(TOKEN\w*|WEB_?(SECRET|KEY|PASSWORD))", name, re.IGNORECASE):
            others = f"{VARIABLES['caller']} and {VARIABLES['metrics']} are narrower"
            raise InvalidInput(f"{name} is not a setting. The web server's token is TEAMBUS_WEB_TOKEN; {others}.")
    return given


def _lasting_token() -> str:
    """Returns this user's token, which is made once. Of two servers that make one at once, both take the first."""
    path = cache_folder() / "web-token"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # Only its owner can read it.
            draft.write(secrets.token_hex(24))
            draft.flush()
            with contextlib.suppress(FileExistsError):
                path.hardlink_to(draft.name)
        if token := path.read_text().strip():
            return token
    except OSError as error:
        raise InvalidInput(f"Cannot keep a token in {path}: {error.strerror}. Set TEAMBUS_WEB_TOKEN.") from None
    raise InvalidInput(f"The token in {path} is empty. Delete that file to have one made.")
