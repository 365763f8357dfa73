"""The names of the parameters that a model or a task may set."""

from collections.abc import Mapping

TOOL_PARAMS = ("parallel_tool_calls", "tool_choice")
_PARAMS = frozenset(
    {
        *TOOL_PARAMS,
        "frequency_penalty",
        "logit_bias",
        "max_completion_tokens",
        "max_tokens",
        "min_p",
        "presence_penalty",
        "reasoning_effort",
        "repeat_penalty",
        "repetition_penalty",
        "seed",
        "service_tier",
        "stop",
        "temperature",
        "top_k",
        "top_p",
        "user",
        "verbosity",
    }
)


def check_params(params: Mapping[str, object]) -> None:
    """Raises `TypeError` for a name that is not a model parameter."""
    for name in params:
        if name not in _PARAMS:
            from difflib import get_close_matches

            close = get_close_matches(name, _PARAMS, n=1, cutoff=0.7)
            hint = f"Did you mean {close[0]!r}?" if close else f"The parameters are {', '.join(sorted(_PARAMS))}."
            raise TypeError(
                f"{name!r} is not an argument or a model parameter. {hint} "
                "A server's own fields go in OpenAIChat(extra_body=...)."
            )
