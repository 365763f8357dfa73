"""Where a chat server is and what proves who we are, kept apart from what may be shown."""

import base64
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from teambus_protocol.errors import InvalidInput
from teambus_protocol.text import encodable, one_line, without_credentials

_OPENAI = "https://api.openai.com/v1"
_PATH = "/chat/completions"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SHORTEST_SECRET = 5  # Hiding a placeholder key such as "x" would only garble the message.


@dataclass(frozen=True)
class Endpoint:
    shown: str
    """The base URL without its userinfo and query, either of which may hold a secret."""
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def quote(self, text: str) -> str:
        """Someone else's words, fit for an error or a log. Servers do echo the key that they refuse."""
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return one_line(encodable(without_credentials(text[:2000])), 300).rstrip(".")


def find_endpoint(base_url: str | None, api_key: str | None, headers: Mapping[str, str]) -> Endpoint:
    """Fills in the environment's defaults. Its key goes only to its own URL, or to OpenAI."""
    source = "base_url"
    if base_url is None:
        source = "OPENAI_BASE_URL"
        if api_key is None:
            api_key = os.environ.get("OPENAI_API_KEY", "").strip()
        base_url = os.environ.get(source) or (_OPENAI if api_key else None)
        if base_url is None:
            raise InvalidInput(
                "No model server is set. Set OPENAI_BASE_URL to your server (Ollama's is http://localhost:11434/v1) "
                "or OPENAI_API_KEY to use OpenAI, or pass OpenAIChat(id, base_url=..., api_key=...)."
            )
    try:
        parts = urlsplit(base_url.strip())
        # A password with a slash in it leaves its @ in the path, and part of itself in the host.
        valid = parts.scheme in ("http", "https") and parts.port != 0 and not re.search(r"[^/]@", parts.path)
        valid = valid and bool((parts.hostname or "").encode("idna")) and not re.search(r"\s", parts.netloc)
    except ValueError:
        valid = False
    if not valid:
        found = re.sub(r"\?.*", "", re.sub(r"^(\w+://)?.*@", r"\1", base_url, flags=re.DOTALL))
        raise InvalidInput(f"{source} is {found!r}, which is not an HTTP URL. Write it as http://localhost:8080/v1.")

    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/').removesuffix(_PATH)}"
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    login = base64.b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
    key = (api_key or "").strip()
    sent = {"content-type": "application/json", "user-agent": "teambus"}
    if key or login:
        sent["authorization"] = f"Bearer {key}" if key else f"Basic {login}"
    sent |= {name.lower(): value for name, value in headers.items()}
    for name, value in sent.items():
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            what = "API key" if name == "authorization" else f"header {name!r}"
            raise InvalidInput(f"The {what} holds a character that HTTP cannot carry. Use printable ASCII only.")

    given = [value.removeprefix("Bearer ") for value in headers.values()]
    secrets = {key, login, password or user, *given, *(value for _, value in parse_qsl(parts.query))}
    longest_first = sorted((secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)
    return Endpoint(shown, shown + _PATH + (f"?{parts.query}" if parts.query else ""), sent, tuple(longest_first))
