"""Where a model's server is and what proves who we are, kept apart from what may be shown."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.text import encodable, one_line, without_credentials

OPENAI_URL = "https://api.openai.com/v1"
CHAT_PATH = "/chat/completions"
_FRAMING = ("content-length", "transfer-encoding")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SHORTEST_SECRET = 5  # Hiding a placeholder key such as "x" would only garble the message.


@dataclass(frozen=True)
class Endpoint:
    shown: str
    """The base URL without its userinfo and query, either of which may hold a secret."""
    query: str = field(repr=False)
    key: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    """The user's own, and the URL's login if there is no key."""
    proxy: str | None = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def quote(self, text: str) -> str:
        """Someone else's words, fit for an error or a log. Servers do echo the key that they refuse."""
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return one_line(encodable(without_credentials(text[:2000])), 300).rstrip(".")

    @cached_property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.shown)
        return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)

    @cached_property
    def proxy_is_valid(self) -> bool:
        return self.proxy is None or _is_http_url(self.proxy)


def endpoint_at(
    source: str,
    base_url: str,
    api_key: str | None,
    headers: Mapping[str, str],
    *,
    example: str = "http://localhost:8080/v1",
) -> Endpoint:
    """`source` is the argument or variable that gave the URL."""
    if not _is_http_url(base_url.strip()):
        found = shown(base_url)
        raise InvalidInput(f"{source} is {found!r}, which is not an HTTP URL. Write it as {example}.")
    parts = urlsplit(base_url.strip())
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    login = base64.b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
    key = (api_key or "").strip()
    sent = {"authorization": f"Basic {login}"} if login and not key else {}
    sent |= {name.lower(): value for name, value in headers.items() if name.lower() not in _FRAMING}
    for name, value in (*sent.items(), ("authorization", key)):
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            what = "API key" if name == "authorization" else f"header {name!r}"
            raise InvalidInput(f"The {what} holds a character that HTTP cannot carry. Use printable ASCII only.")

    given = [value.removeprefix("Bearer ") for value in headers.values()]
    secrets = {key, login, password or user, *given, *(value for _, value in parse_qsl(parts.query))}
    longest_first = sorted((secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)
    base = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/').removesuffix(CHAT_PATH)}"
    return Endpoint(base, parts.query, key, sent, _proxy_for(parts), tuple(longest_first))


def shown(url: str) -> str:
    """Any text that was meant as a URL, without its login and its query."""
    return re.sub(r"\?.*", "", re.sub(r"^(\w+://)?.*@", r"\1", url, flags=re.DOTALL))


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        # A password with a slash in it leaves its @ in the path, and part of itself in the host.
        valid = parts.scheme in ("http", "https") and parts.port != 0 and not re.search(r"[^/]@", parts.path)
        return valid and bool((parts.hostname or "").encode("idna")) and not re.search(r"\s", parts.netloc)
    except ValueError:
        return False


def _proxy_for(url: SplitResult) -> str | None:
    if re.fullmatch(r"localhost|127(\.\d+){3}|::1", url.hostname or ""):
        return None
    from urllib.request import getproxies, proxy_bypass

    if not (proxy := getproxies().get(url.scheme)) or proxy_bypass(url.hostname or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
