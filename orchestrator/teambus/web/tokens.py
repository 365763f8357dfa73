"""The web server's tokens, and the routes that each opens."""

import hashlib
import hmac
import re
from dataclasses import dataclass
from typing import Literal

from teambus_protocol.schema.errors import InvalidInput

Role = Literal["web", "caller", "metrics"]
VARIABLES: dict[Role, str] = {
    "web": "TEAMBUS_WEB_TOKEN",
    "caller": "TEAMBUS_CALLER_TOKEN",
    "metrics": "TEAMBUS_METRICS_TOKEN",
}
OPENS: dict[Role, str] = {"caller": "the OpenAI, A2A and MCP routes", "metrics": "/metrics"}
_PATHS: dict[Role, re.Pattern[str]] = {
    "web": re.compile(".*", re.DOTALL),
    "caller": re.compile("/(v1|a2a|mcp)(/.*)?", re.DOTALL),
    "metrics": re.compile("/metrics"),
}


@dataclass(frozen=True)
class Tokens:
    """With no `web` token, the server is open."""

    by_role: dict[Role, str]

    def __post_init__(self) -> None:
        for role, token in self.by_role.items():
            name = VARIABLES[role]
            if not re.fullmatch(r"[!-~]+", token):
                raise InvalidInput(f"{name} goes in an HTTP header. Use printable ASCII with no spaces.")
            if "web" not in self.by_role:
                raise InvalidInput(f"{name} is set, and --no-token lets in anyone. Leave one of them out.")
            if (first := self.role_of(token)) not in (None, role):
                raise InvalidInput(f"{name} is the same as {VARIABLES[first]}. Give each a secret of its own.")

    def role_of(self, given: str) -> Role | None:
        matches = [role for role, token in self.by_role.items() if hmac.compare_digest(_hashed(given), _hashed(token))]
        return matches[0] if matches else None


def opens(role: Role, path: str) -> bool:
    return bool(_PATHS[role].fullmatch(path))


def _hashed(token: str) -> bytes:
    """Hashes have one length, so comparing them does not give away the token's."""
    return hashlib.sha256(token.encode(errors="surrogatepass")).digest()
