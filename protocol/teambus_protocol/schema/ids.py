"""Ids: making new ones, and turning any text into a legal tool name or subject token."""

import hashlib
import os
import re
import unicodedata
from functools import lru_cache

_AGENT_ID = re.compile(r"[a-z0-9_-]{1,52}")  # "transfer_to_" and the id must fit a 64-character tool name.
_MADE_UP = re.compile("team-[0-9a-f]{20}")
_PLAIN = re.compile(r"[A-Za-z0-9_-]{1,64}")


def new_id() -> str:
    return os.urandom(10).hex()


def is_unnamed(team: str) -> bool:
    """Whether the name was made up for a team that lasts only as long as its script."""
    return bool(_MADE_UP.fullmatch(team))


def new_call_id() -> str:
    """Nine letters and digits, the one form that every chat template accepts."""
    return os.urandom(5).hex()[:9]


def digest(*parts: str, length: int = 32) -> str:
    text = "".join(f"{len(part)}:{part}" for part in parts)
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def agent_id(name: str) -> str:
    plain = name.lower().replace(" ", "_")
    return plain if _AGENT_ID.fullmatch(plain) else f"{_slug(name) or 'agent'}_{digest(plain, length=8)}"


@lru_cache(1024)  # It is asked for each call in the history, at each step.
def tool_name(name: str) -> str:
    return name if _PLAIN.fullmatch(name) else f"{_slug(name) or 'tool'}_{digest(name, length=8)}"


def token(text: str) -> str:
    """One subject token. No plain token holds `~`, so different texts never share one."""
    return text if _PLAIN.fullmatch(text) else f"~{digest(text)}"


def _slug(name: str) -> str:
    ascii_only = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9]+", "_", ascii_only)[:40].strip("_")


def session_key(team: str, session_id: str) -> str:
    return f"{token(team)}.{token(session_id)}"


def team_keys(team: str) -> str:
    """Matches the key of every session of the team."""
    return f"{token(team)}.*"


def service_queue(service_id: str) -> str:
    return token(service_id)


def member_queue(team: str, *path: str) -> str:
    """The queue of an agent that is private to its team. No service's queue holds `=`."""
    return f"{token(team)}={token('/'.join(path))}"


def is_member_queue(queue: str) -> bool:
    return "=" in queue
