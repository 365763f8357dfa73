"""Who may talk to the server: where it listens, the token, and the Host and Origin checks."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address

from aiohttp import web
from aiohttp.typedefs import Handler

from teambus.web.bodies import Problem
from teambus.web.tokens import OPENS, VARIABLES, Role, Tokens, opens
from teambus_protocol.schema.errors import InvalidInput

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
        "trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",  # A link in a model's answer must not even be looked up.
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

ROLE = web.RequestKey("role", str)
"""Of the token that a request came with."""

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::\d{1,5})?")


class Guard:
    """Making one refuses settings that would leave the server open."""

    def __init__(self, host: str, tokens: Tokens, allowed_hosts: Iterable[str]) -> None:
        address = _address(host)
        if not tokens.by_role and not (host == "localhost" or (address and address.is_loopback)):
            raise InvalidInput(
                f"Other machines can reach {host!r}, so it needs a token. Leave --no-token out, to have one "
                "made or to give it as TEAMBUS_WEB_TOKEN, or leave --host out to stay on loopback."
            )
        self._tokens = tokens
        self._allowed = set[str]()
        for given in allowed_hosts:
            if not (name := _name_in(given)):
                raise InvalidInput(f"--allow-host takes a host's name, such as teams.example.com, not {given!r}.")
            self._allowed.add(name)
        self._names = {"localhost", host.lower(), *self._allowed}

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        name = _name_in(host)
        # Another site can point a name of its own at us, but cannot make our address its own.
        if not (name in self._names or _address(name)):
            raise Problem(
                403, "host_not_allowed", f"This server does not go by {host!r}. If it should, add --allow-host NAME."
            )
        public = request.path in ("/", "/healthz") or request.path.startswith("/static/")
        if not self._from_our_page(request, host, public):
            raise Problem(403, "origin_not_allowed", "Pages of other sites may not call this server. Call it directly.")
        if not public:
            request[ROLE] = self._role_of(request) if self._tokens.by_role else "web"
        return await handler(request)

    def _role_of(self, request: web.Request) -> Role:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if (role := self._tokens.role_of(given.strip())) is None or scheme.lower() != "bearer":
            remedy = "`teambus web` printed it, or has it as TEAMBUS_WEB_TOKEN. Send `Authorization: Bearer TOKEN`."
            raise Problem(401, "invalid_api_key", f"The token is missing or wrong. {remedy}")
        if not opens(role, request.path):
            cause = f"{VARIABLES[role]} opens only {OPENS[role]}. This needs the server's own token."
            raise Problem(403, "token_not_allowed", cause)
        return role

    def _from_our_page(self, request: web.Request, host: str, public: bool) -> bool:
        if (origin := request.headers.get("Origin")) is None:
            # Browsers send no Origin with a link or an image. Other programs send neither header.
            return public or request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        scheme, _, authority = origin.lower().partition("://")
        # A proxy may have rewritten Host, in which case only the origin shows the name that it serves.
        proxied = _name_in(authority) in self._allowed and _name_in(authority) != _name_in(host)
        return scheme in ("http", "https") and (authority == host.lower() or proxied)


def _name_in(authority: str) -> str:
    found = _AUTHORITY.fullmatch(authority.lower())
    return (found[1] or found[2]).rstrip(".") if found else ""


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(text)
    except ValueError:
        return None
