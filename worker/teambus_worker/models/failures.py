"""The ways in which one attempt at a model call fails, and what a server's error means."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from teambus_worker.models.lenient import decode

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum (context|model|prompt) length|(prompt|input) is too long"
    r"|exceeds? (the )?(\w+ )?context (size|length|window)|context (size|length) (has been )?exceeded"
    r"|input token count .{0,20}exceeds|reduce the length of the messages|context length of only",
    re.IGNORECASE,
)
_WINDOW = re.compile(r"(?:n_ctx\W+|(?:context|model|prompt) (?:length|size|window)\D{1,12}|tokens > )(\d{3,9})")
_REMEDIES = {
    401: "Check the key: api_key, or OPENAI_API_KEY, which is not sent to an explicit base_url.",
    402: "Check the account's balance.",
    403: "Check that the key may use this model.",
    404: "Check the model's id, and the base URL, which usually ends in /v1.",
    405: "Check the base URL, which usually ends in /v1.",
    429: "Check the account's quota, lower max_concurrency, or add a fallback model.",
}
CHECK_URL = "Check that the server is running, and that base_url or OPENAI_BASE_URL names it."
SERVER_REMEDY = "Check the server's log, or add a fallback model."


class Failed(Exception):
    """An attempt that would fail again. `cause` may hold the server's words, and so a secret."""

    def __init__(self, cause: str, remedy: str = SERVER_REMEDY) -> None:
        super().__init__()
        self.cause = cause
        self.remedy = remedy


class Transient(Failed):
    """An attempt that is worth another, though not sooner than `wait` seconds."""

    def __init__(self, cause: str, remedy: str = SERVER_REMEDY, wait: float = 0) -> None:
        super().__init__(cause, remedy)
        self.wait = wait


class Unreachable(Transient):
    """No connection could be made."""


class Overflow(Failed):
    """The prompt does not fit. `window` is the number of tokens that do, if the server said."""

    def __init__(self, cause: str, window: int | None) -> None:
        super().__init__(cause, "Send a shorter message, lower max_tokens, or use a model with a larger context.")
        self.window = window


def refusal(status: int, body: bytes, headers: Mapping[str, str]) -> Failed:
    """What a response other than 200 means."""
    if 300 <= status < 400:
        target = headers.get("Location", "").partition("?")[0]
        return Failed(f"HTTP {status}, a redirect to {target}", "If you trust that address, use it as the base URL.")
    try:
        error = decode(body)
    except ValueError:
        error = re.sub(r"<[^<>]*>", " ", body.decode(errors="replace"))
    return _classified(f"HTTP {status}", status, error, _retry_after(headers.get("Retry-After", "")))


def reported(error: object) -> Failed:
    """What an error object inside a 200 response means."""
    code = error.get("code") if isinstance(error, dict) else None
    return _classified("an error in its reply", code if isinstance(code, int) and 400 <= code < 600 else 500, error, 0)


def _classified(what: str, status: int, error: object, wait: float) -> Failed:
    words, whole = _message(error).strip(), str(error)
    cause = f"{what}: {words}" if words else what
    if status == 413 or (status != 429 and _OVERFLOW.search(whole)):
        window = _WINDOW.search(whole)
        return Overflow(cause, int(window[1]) if window else None)
    if (status in (408, 409, 429) or status >= 500) and status != 501 and "insufficient_quota" not in whole:
        return Transient(cause, _REMEDIES.get(status, SERVER_REMEDY), wait)
    return Failed(cause, _REMEDIES.get(status, "Check that the server and model support these tools and parameters."))


def _message(error: Any) -> str:
    while isinstance(error, dict | list) and error:
        inner = error[0] if isinstance(error, list) else error.get("error") or error.get("message")
        if not inner:
            break
        error = inner
    return str(error)


def _retry_after(header: str) -> float:
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    return 0
