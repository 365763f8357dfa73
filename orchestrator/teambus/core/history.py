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
) -> tuple[PastTask, ...]:
    """With one more task, the latest whole ones that fit. If not even it does, its request and answer stand for it."""
    history, count, chars = (*history, _past_task(messages, excerpts)), 0, 0
    for fitting, task in enumerate(reversed(history)):
        count, chars = count + task.messages, chars + task.chars
        if count > keep or chars > HISTORY_CHARS:
            history = history[len(history) - fitting :]
            break
    if history or keep < 2:
        return history
    ends = [replace(excerpts[0], stop=excerpts[0].start + 1, shortened=True)]
    if isinstance(messages[-1], AssistantMessage) and not messages[-1].calls:
        ends.append(replace(excerpts[-1], start=excerpts[-1].stop - 1, shortened=True))
    return (PastTask(tuple(ends), len(ends), len(ends) * MAX_SHOWN_CHARS, messages[0].attachments),)


def split_into_tasks(messages: tuple[Message, ...], whole: Excerpt) -> tuple[PastTask, ...]:
    """For a past that is stored in one piece. Each request begins a task."""
    starts = [at for at, message in enumerate(messages) if at == 0 or isinstance(message, UserMessage)]
    spans = itertools.pairwise([*starts, len(messages)])
    return tuple(_past_task(messages[a:b], (replace(whole, start=a, stop=b),)) for a, b in spans)


def bounded(messages: tuple[Message, ...], keep: int) -> tuple[Message, ...]:
    """What a session would remember of this past."""
    *earlier, last = split_into_tasks(messages, Excerpt(0, 0, 0, len(messages)))
    kept = extended(tuple(earlier), last.excerpts[0].of(messages), last.excerpts, keep)
    return tuple(message for excerpt in excerpts_of(kept) for message in excerpt.of(messages))


def _past_task(messages: tuple[Message, ...], excerpts: tuple[Excerpt, ...]) -> PastTask:
    chars = sum(len(message.content) for message in messages)
    chars += sum(len(str(call.arguments)) for m in messages if isinstance(m, AssistantMessage) for call in m.calls)
    chars += sum(part.size for m in messages if isinstance(m, UserMessage) for part in m.parts)
    return PastTask(excerpts, len(messages), chars, newest_that_fit(attachments_in(messages)))
