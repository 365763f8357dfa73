"""Noticing that a model is going in circles."""

import functools
import itertools
from collections.abc import Sequence

import msgspec

from teambus_protocol.schema.messages import Message
from teambus_protocol.schema.steps import Step, ToolStep
from teambus_worker.models.base import Note
from teambus_worker.models.history import calls_in, grouped

POLLING_SECONDS = 1
"""A tool that takes this long is probably waiting for something, and is worth calling again."""

WAY_OUT = Note("Calling again would give the same result. Answer my request now, from what you have.")


def is_repeating(shown: Sequence[Message], steps: Sequence[Step], limit: int) -> bool:
    """Whether the agent's last `limit` replies all made the same calls, and got the same results.

    It looks at what the agent is shown, so a transfer or a delegation that brings the same answer counts too.
    """
    heads = (at for at in reversed(range(len(shown))) if shown[at].role != "tool")
    recent = shown[min(itertools.islice(heads, limit), default=0) :]
    rounds = [list(calls_in(group)) for group in grouped(recent)]
    if len(rounds) < limit or not all(rounds):
        return False
    results = (step for step in steps[-len(recent) :] if isinstance(step, ToolStep))
    slow = {step.message.call_id for step in results if step.seconds >= POLLING_SECONDS}
    if any(call.id in slow for round in rounds for call, _ in round):
        return False
    encode = functools.partial(msgspec.json.encode, order="sorted")
    distinct = {frozenset((c.name, encode(c.arguments), c.malformed, r.content) for c, r in round) for round in rounds}
    return len(distinct) == 1
