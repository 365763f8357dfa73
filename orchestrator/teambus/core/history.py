"""What a session remembers of its finished tasks. It keeps references to their messages, and never the text."""

import itertools

from msgspec.structs import replace

from teambus_protocol.schema.attachments import attachments_in, newest_that_fit
from teambus_protocol.schema.messages import (
    MAX_SHOWN_CHARS,
    AssistantMessage,
    Attachment,
    Excerpt,
    Message,
    UserMessage,
    Wire,
    split_tasks,
)

HISTORY_CHARS = 1_000_000


class PastTask(Wire, frozen=True, array_like=True):
    excerpts: tuple[Excerpt, ...]
    messages: int
    chars: int
    attachments: tuple[Attachment, ...] = ()


def excerpts_of(history: tuple[PastTask, ...]) -> tuple[Excerpt, ...]:
    return tuple(excerpt for task in history for excerpt in task.excerpts)


def extended(
    history: tuple[PastTask, ...], messages: tuple[Message, ...], excerpts: tuple[Excerpt, ...], keep: int
) -> tuple[tuple[PastTask, ...], tuple[PastTask, ...]]:
    """Adds a task, and returns those that no longer fit and the latest that do.

    If not even the new one does, its request and its answer stand for it.
    """
    history, count, chars, first = (*history, _past_task(messages, excerpts)), 0, 0, 0
    for fitting, task in enumerate(reversed(history)):
        count, chars = count + task.messages, chars + task.chars
        if count > keep or chars > HISTORY_CHARS:
            first = len(history) - fitting
            break
    if first < len(history) or keep < 2:
        return history[:first], history[first:]
    ends = [replace(excerpts[0], stop=excerpts[0].start + 1, shortened=True)]
    if isinstance(messages[-1], AssistantMessage) and not messages[-1].calls:
        ends.append(replace(excerpts[-1], start=excerpts[-1].stop - 1, shortened=True))
    return history, (PastTask(tuple(ends), len(ends), len(ends) * MAX_SHOWN_CHARS, messages[0].attachments),)


def split_into_tasks(messages: tuple[Message, ...], whole: Excerpt) -> tuple[PastTask, ...]:
    """For a past that is stored in one piece."""
    spans = itertools.pairwise(itertools.accumulate(map(len, split_tasks(messages)), initial=0))
    return tuple(_past_task(messages[a:b], (replace(whole, start=a, stop=b),)) for a, b in spans)


def bounded(messages: tuple[Message, ...], keep: int) -> tuple[Message, ...]:
    """What a session would remember of this past."""
    *earlier, last = split_into_tasks(messages, Excerpt(0, 0, 0, len(messages)))
    _, kept = extended(tuple(earlier), last.excerpts[0].of(messages), last.excerpts, keep)
    return tuple(message for excerpt in excerpts_of(kept) for message in excerpt.of(messages))


def _past_task(messages: tuple[Message, ...], excerpts: tuple[Excerpt, ...]) -> PastTask:
    chars = sum(len(message.content) for message in messages)
    chars += sum(len(str(call.arguments)) for m in messages if isinstance(m, AssistantMessage) for call in m.calls)
    chars += sum(part.size for m in messages if isinstance(m, UserMessage) for part in m.parts)
    return PastTask(excerpts, len(messages), chars, newest_that_fit(attachments_in(messages)))
