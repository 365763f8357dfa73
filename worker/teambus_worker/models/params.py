"""The names of the parameters that a model or a task may set."""

from collections.abc import Mapping

from teambus_protocol.schema.messages import Json
from teambus_worker.models.base import ModelRequest

TOOL_PARAMS = ("parallel_tool_calls", "tool_choice")
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed", "logit_bias")
_PENALTIES = ("frequency_penalty", "presence_penalty", "repeat_penalty", "repetition_penalty")
_LENGTH = ("max_tokens", "max_completion_tokens", "stop", "reasoning_effort", "verbosity")
PARAMS = frozenset({*TOOL_PARAMS, *_SAMPLING, *_PENALTIES, *_LENGTH, "service_tier", "user"})


def applicable(params: Json, request: ModelRequest) -> Json:
    """Leaves out the options on tools that do not apply to this request.

    A `tool_choice` that forces a call holds for an agent's first model call of a task, or it could never answer.
    """
    if not request.tools or request.only_recalls:
        return {name: value for name, value in params.items() if name not in TOOL_PARAMS}
    match params.get("tool_choice"):
        case None | "auto" | "none":
            return params
        case {"function": {"name": name}}:
            applies = request.first and any(tool.name == name for tool in request.tools)
        case _:
            applies = request.first
    return params if applies else {name: value for name, value in params.items() if name != "tool_choice"}


def check_params(params: Mapping[str, object]) -> None:
    """Raises `TypeError` for a name that is not a model parameter."""
    for name in params:
        if name not in PARAMS:
            from difflib import get_close_matches

            close = get_close_matches(name, PARAMS, n=1, cutoff=0.7)
            hint = f"Did you mean {close[0]!r}?" if close else f"The parameters are {', '.join(sorted(PARAMS))}."
            raise TypeError(
                f"{name!r} is not an argument or a model parameter. {hint} "
                "A server's own fields go in OpenAIChat(extra_body=...)."
            )


_HOLD_NO_SECRET = {"stop", "stop_sequences", "reasoning_effort", "verbosity", "service_tier", "thinking", "tool_choice"}


def without_secrets(params: Json) -> Json:
    """Returns the parameters as they may be stored. Some gateways take a key or a header among them."""
    return {
        name: value if name in _HOLD_NO_SECRET or isinstance(value, int | float | None) else "(not recorded)"
        for name, value in params.items()
    }
