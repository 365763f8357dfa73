"""The ways in which one attempt at a model call fails, and what a server's error means."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from teambus_worker.models.lenient_json import decode
from teambus_worker.models.prices import Bill

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum (context|model|prompt) length|(prompt|input) is too long"
    r"|exceeds? (the )?(\w+ )?context (size|length|window|limit)|context (size|length) (has been )?exceeded"
    r"|input token count .{0,20}exceeds|reduce the length of the messages|context length of only"
    r"|too large for model with \d+ maximum|too many (input|prompt) tokens",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:n_ctx\W+|(?:context|model|prompt) (?:length|size|window)\D{1,12}|tokens > |model with |tokens allowed \(?)"
    r"(\d{3,9})"
)
# The server could not make sense of what the model wrote. Groq, llama.cpp, Ollama and Gemini say so in these words.
_SLIP = re.compile(
    r"tool_use_failed|json_validate_failed|output_parse_failed|(failed to parse|error parsing) tool call"
    r"|malformed_function_call",
    re.IGNORECASE,
)
# No wait that a task could afford will help: the account or the day's quota is spent, or one request exceeds it.
_SPENT = re.compile(
    r"insufficient[_ ](quota|balance)|spend[_ ]limit|per[_ ]?day|daily (quota|limit)|request too large", re.IGNORECASE
)
# The model has no eyes, in the words of llama.cpp, vLLM, Ollama, OpenAI, OpenRouter and DeepSeek. Not all are a 400.
_CANNOT_SEE = re.compile(
    r"(image|file|document|pdf)[\w '\"]{0,30}(not |un|only )supported|(not|n't|that) support (image|file|document|pdf)"
    r"|not a multimodal model|required for image input|unsupported content( part|\[\]\.)? ?type"
    r"|unknown (variant|part type)\W+(image_url|file)",
    re.IGNORECASE,
)
_WAIT = re.compile(r"(?:retryDelay\W+|(?:try again|retry) (?:in|after) )((?:\d+(?:\.\d+)? ?(?:ms|[hms]))+)", re.I)
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_REMEDIES = {
    401: "Check the key: api_key, or the environment's, which is not sent to an explicit base_url.",
    402: "Check the account's balance.",
    403: "Check that the key may use this model.",
    404: "Check the model's id, and the base URL, which usually ends in /v1.",
    405: "Check the base URL, which usually ends in /v1.",
    429: "Check the account's quota, lower max_concurrency, or add a fallback model.",
}
_USE_RESPONSES = (
    'Use OpenAI\'s Responses API instead: ProviderModel("openai-responses:MODEL"), with the providers extra.'
)
CONNECT_SECONDS = 4
CHECK_URL = "Check that the server is running, and that base_url or OPENAI_BASE_URL names it."
CHECK_PROXY = "Check HTTP_PROXY, HTTPS_PROXY and NO_PROXY."
CHECK_TLS = "Check http:// against https://; for a private authority, set SSL_CERT_FILE."
REWORD = "Reword the request, or add a fallback model."
STOPPED_EARLY = "its stream stopped before the reply was whole"
SERVER_REMEDY = "Check the server's log, or add a fallback model."


class Failed(Exception):
    """An attempt that would fail again. `cause` may hold the server's words, and so a secret."""

    def __init__(self, cause: str, remedy: str = SERVER_REMEDY) -> None:
        super().__init__()
        self.cause = cause
        self.remedy = remedy
        self.bill = Bill()


class BadRequest(Failed):
    """The server objects to something in the request. `details` is all that it said."""

    def __init__(self, cause: str, remedy: str, details: str) -> None:
        super().__init__(cause, remedy)
        self.details = details


class CannotSee(BadRequest):
    """The model takes no files of some kind."""


class Transient(Failed):
    """An attempt that is worth another, though not sooner than `wait` seconds."""

    def __init__(self, cause: str, remedy: str = SERVER_REMEDY, wait: float = 0) -> None:
        super().__init__(cause, remedy)
        self.wait = wait


class Slip(Transient):
    """The model wrote a call or an answer that its own server could not read."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "Use a model that is better at calling tools, or add a fallback model.")


class Busy(Transient):
    """The server says that it cannot take requests now, whatever they hold."""


class Unreachable(Transient):
    """No connection could be made."""


class Overflow(Failed):
    """The prompt does not fit. `window` is the number of tokens that do, if the server said."""

    def __init__(self, cause: str, window: int | None) -> None:
        super().__init__(cause, "Send a shorter message, lower max_tokens, or use a model with a larger context.")
        self.window = window


def silence(seconds: float) -> Transient:
    return Transient(f"nothing came for {seconds:g} s", "If it is that slow, raise its timeout.")


def overflow(cause: str, details: str) -> Overflow:
    window = _WINDOW.search(details)
    return Overflow(cause, int(window[1]) if window else None)


def spent(cause: str) -> Failed:
    return Failed(cause, "Check the account's balance and its limits, or add a fallback model.")


def refusal(status: int, body: bytes, headers: Mapping[str, str]) -> Failed:
    """What a response other than 200 means."""
    try:
        error = decode(body)
    except ValueError:
        error = re.sub(r"<[^<>]*>", " ", body.decode(errors="replace"))
    return classified(status, error, headers)


def reported(error: object) -> Failed:
    """What an error object inside a 200 response means."""
    codes = [error.get(name) for name in ("code", "status_code", "status")] if isinstance(error, dict) else []
    statuses = [int(str(code)) for code in codes if re.fullmatch(r"[45]\d\d", str(code))]
    is_ours = isinstance(error, dict) and error.get("type") == "invalid_request_error"
    return classified(statuses[0] if statuses else 400 if is_ours else 500, error, {}, "an error in its reply")


def classified(status: int, error: object, headers: Mapping[str, str], what: str = "") -> Failed:
    headers = {name.lower(): value for name, value in headers.items()}
    if 300 <= status < 400:
        target = headers.get("location", "").partition("?")[0]
        return Failed(f"HTTP {status}, a redirect to {target}", "If you trust that address, use it as the base URL.")
    what, words, whole = what or f"HTTP {status}", _message(error).strip(), str(error)
    cause = f"{what}: {words}" if words else what
    if _SLIP.search(whole):
        return Slip(cause)
    if status not in (401, 403, 429) and _CANNOT_SEE.search(whole):
        return CannotSee(cause, "Use a model that takes images and documents.", whole)
    if status == 413 or (status != 429 and _OVERFLOW.search(whole)):
        return overflow(cause, whole)
    if (status in (408, 409, 429, 498) or status >= 500) and status != 501 and not _SPENT.search(whole):
        return (Busy if status in (429, 498, 503, 529) else Transient)(
            cause, _REMEDIES.get(status, SERVER_REMEDY), _wait(headers, whole)
        )
    if re.search(r"v1/responses|Responses API", whole):
        return Failed(cause, _USE_RESPONSES)
    if "API_KEY_INVALID" in whole or re.search("(?i)valid API key|API key not valid", whole):  # Gemini's is a 400.
        return Failed(cause, _REMEDIES[401])
    if "content_filter" in whole:  # Azure filters prompts too.
        return Failed(cause, REWORD)
    if status in _REMEDIES:
        return Failed(cause, _REMEDIES[status])
    return BadRequest(cause, "Check that the server and model support these tools and parameters.", whole)


def _message(error: Any) -> str:
    match error:
        case [first, *_]:
            return _message(first)
        case {"metadata": {"raw": str(raw)}}:  # OpenRouter's own message says only that the provider failed.
            with suppress(ValueError):
                raw = _message(decode(raw))
            return f"{error.get('message')}: {raw}"
        case {"loc": list(place), "msg": str(problem)}:  # A validation error, as from Mistral or vLLM.
            return f"{'.'.join(map(str, place))}: {problem}"
        case dict():
            inner = [error[name] for name in ("error", "message", "Message", "detail", "errors") if error.get(name)]
            # Beside a `message`, an `error` that is text is only a title, such as "Bad Request".
            return ": ".join(map(_message, inner)) if inner else str(error)
    return str(error)


def _wait(headers: Mapping[str, str], error: str) -> float:
    """Seconds that the server asks us to wait: in a header, or as Gemini and Groq do, in its error."""
    for name, unit in ("retry-after-ms", "ms"), ("x-ms-retry-after-ms", "ms"), ("retry-after", "s"):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * _SECONDS_IN[unit]
    if "retry-after" in headers:
        from email.utils import parsedate_to_datetime

        with suppress(ValueError, OverflowError):
            return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    if said := _WAIT.search(error):
        return _duration(said[1])
    used_up = [kind for kind in ("requests", "tokens") if headers.get(f"x-ratelimit-remaining-{kind}") == "0"]
    return max((_duration(headers.get(f"x-ratelimit-reset-{kind}", "")) for kind in used_up), default=0)


def _duration(text: str) -> float:
    """Reads "1m30.5s" or "250ms"."""
    parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|[hms])", text.lower())
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)
