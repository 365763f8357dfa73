"""JSON in and out over HTTP. Every error goes out in OpenAI's shape."""

from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from teambus import UnclearRepeat
from teambus_protocol.schema.errors import InvalidInput, NotFound, TaskConflict, TeambusError, Unavailable
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.text import encodable
from teambus_protocol.telemetry.logs import log

T = TypeVar("T")
MAX_REQUEST_BYTES = 32 * 1024 * 1024
"""Room for a task's attachments, in base64."""
MAX_STRINGS = 200_000
_BODY = web.RequestKey("body", bytes)
NEVER_REPEATED = 400
"""The status of a request that may have run tools. Whatever they are told, some clients repeat even a 422."""

_KNOWN: list[tuple[type[Exception], int, str]] = [
    (NotFound, 404, "not_found"),
    (TaskConflict, 409, "task_conflict"),
    (UnclearRepeat, NEVER_REPEATED, "unclear_repeat"),
    (InvalidInput, 400, "invalid_input"),
    (Unavailable, 503, "unavailable"),
    (TeambusError, 500, "internal"),
]


class Problem(Exception):
    """Why a request has no answer. `retry` promises that it has started no work, and that a repeat may succeed."""

    def __init__(self, status: int, code: str, message: str, *, param: str | None = None, retry: bool = False) -> None:
        super().__init__(encodable(message))
        self.status, self.code, self.param, self.retry = status, code, param, retry

    @classmethod
    def of(cls, error: Exception) -> "Problem":
        if isinstance(error, Problem):
            return error
        for kind, status, code in _KNOWN:
            if isinstance(error, kind):
                return cls(status, code, str(error))
        log().error("a web request failed", exc_info=error)
        return cls(500, "internal", "The web server failed. Its log has the cause.")

    def body(self) -> Json:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> web.Response:
        response = as_json(self.body(), self.status)
        # OpenAI's clients repeat a 409 or 5xx unless told not to, which would run a task's tools again.
        response.headers["X-Should-Retry"] = "true" if self.retry else "false"
        if self.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response


@web.middleware
async def explaining(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPMethodNotAllowed as error:
        allowed = ", ".join(sorted(error.allowed_methods))
        response = Problem(405, "method_not_allowed", f"This path takes {allowed}, not {request.method}.").response()
        response.headers["Allow"] = allowed
        return response
    except web.HTTPNotFound:
        served = "The page is at /, the OpenAI API under /v1, MCP at /mcp, and A2A at /a2a/TEAM."
        return Problem(404, "not_found", f"There is nothing at this path. {served}").response()
    except Exception as error:
        return Problem.of(error).response()


def as_json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


async def read_body(request: web.Request, kind: type[T]) -> T:
    # No HTML form can send this type, and another site's script cannot without asking first.
    if request.content_type != "application/json":
        raise Problem(415, "unsupported_media_type", "Send the body as JSON, with Content-Type: application/json.")
    try:
        return msgspec.json.decode(await read_bytes(request), type=kind)
    except (ValueError, RecursionError) as error:
        raise Problem(400, "invalid_body", f"The body is not the JSON that this path takes: {error}.") from None


async def read_bytes(request: web.Request) -> bytes:
    """It is read a piece at a time, since `request.read` would inflate far more of a compressed one than it allows."""
    if (body := request.get(_BODY)) is None:
        pieces, size, announced = [], 0, request.content_length or 0
        try:
            while max(size, announced) <= MAX_REQUEST_BYTES and (piece := await request.content.readany()):
                pieces.append(piece)
                size += len(piece)
        except web.RequestPayloadError as error:
            raise Problem(400, "invalid_body", f"The body cannot be read: {error}.") from None
        if max(size, announced) > MAX_REQUEST_BYTES:
            raise Problem(
                413, "body_too_large", "The body is over the limit of 32 MiB. Send less text, or smaller files."
            )
        request[_BODY] = body = b"".join(pieces)
    # Each string has two quotes that are not escaped. To decode millions of them would hold up every other request.
    if body.count(b'"') - body.count(b'\\"') > 2 * MAX_STRINGS:
        raise Problem(413, "body_too_large", f"The body has over {MAX_STRINGS:,} strings. Send fewer messages.")
    return body


def whole_number(request: web.Request, name: str) -> int | None:
    if (text := request.query.get(name)) is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise InvalidInput(f"{name!r} must be a whole number. Use the one that the server gave.")
    return int(text)
