"""What models are told by both the worker and the coordinator, so that they are told it in the same words."""

from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.text import cut, json_text
from teambus_protocol.schema.triggers import BY_A_CALL

OUTPUT_RETRIES = 2
CUT_OFF = "\n[Cut off: the model reached its token limit.]"
UNANSWERED = {
    "cancelled": "(That request was cancelled. I will do nothing more for it.)",
    "failed": "(That request failed before I could answer it. I will do nothing more for it unless I am asked again.)",
}
"""What a model is shown as its own last word on a request that got no answer."""


def sent_by(trigger: str) -> str:
    """Goes before a request that no person sent."""
    return f"[Automatic message from {'an earlier task' if trigger == BY_A_CALL else json_text(trigger)}]"


def transferred(name: str) -> str:
    return f"Transferred to {name}."


def forwarded(name: str) -> str:
    return f"Forwarded to {name}, who answered the user."


def not_transferred(why: str) -> str:
    return f"This transfer was not made: {why}."


def answer_format(schema: Json) -> str:
    return f"Give your final answer as JSON alone, following this schema:\n{json_text(schema)}"


def wrong_format(problem: str) -> str:
    return f"Your answer does not follow the schema: {cut(problem, 2000)}\nAnswer again, with the JSON alone."


def never_well_formed(name: str, problem: str) -> str:
    return f"{name} gave no answer of the output type in {OUTPUT_RETRIES + 1} tries. {cut(problem, 2000)}"
