"""The last checks on the text and calls that a server sent, whichever API they came through."""

from typing import Any

from msgspec.structs import replace

from teambus_protocol.schema.limits import MAX_BODY_BYTES
from teambus_protocol.schema.messages import ToolCall
from teambus_protocol.schema.wording import CUT_OFF
from teambus_protocol.telemetry.logs import log
from teambus_worker.models.base import Completion, ModelRequest
from teambus_worker.models.failures import REWORD, Failed
from teambus_worker.models.lenient_json import encode
from teambus_worker.models.repair.written import written_calls

_MORE_TOKENS = "Raise max_tokens, or the server's context size."


def usable(
    request: ModelRequest, model: str, content: str, calls: tuple[ToolCall, ...], finish_reason: str, **known: Any
) -> Completion:
    """Makes the completion, with `known` as its other arguments. Raises `Failed` if the reply cannot be used."""
    is_cut_off = not calls and finish_reason == "length"
    if finish_reason == "content_filter":
        raise Failed("its content filter stopped the reply", REWORD)
    if is_cut_off:
        if not content.strip():
            raise Failed("it reached its token limit before it began to answer", _MORE_TOKENS)
        log().warning("the answer was cut off", model=model, remedy=_MORE_TOKENS)
        content += CUT_OFF
    elif not calls and request.tools:
        content, calls = written_calls(content, request)
    if len(encode([content, calls])) > MAX_BODY_BYTES:
        raise Failed("its reply is over the limit of 16 MiB", "Set max_tokens.")
    completion = Completion(content, calls, **known)
    completion.message = replace(completion.message, cut_off=is_cut_off)
    return completion
