"""Fitting a conversation into a model's context window. The stored history is never changed."""

import itertools
from collections.abc import Sequence

from msgspec.structs import replace

from teambus_protocol.schema.messages import AssistantMessage, Message, ToolMessage, UserMessage
from teambus_protocol.schema.text import cut
from teambus_worker.models.base import Note
from teambus_worker.models.history import Group
from teambus_worker.models.lenient_json import encode

NOTE = Note("[Some earlier messages were left out to fit the context window.]")
BYTES_PER_TOKEN = 3.5  # A little under what English takes. For denser text, the server's refusal corrects it.
ENVELOPE_BYTES = 40
ATTACHMENT_BYTES = 3500  # A picture takes about a thousand tokens, whatever its size.
_SHORT_CHARS = 1000
_SHORTEST_CHARS = 100
_LONG_CHARS = 1000
_SIZES_KEPT = 10_000
_encoded_sizes: dict[tuple[int, int], int] = {}


class Window:
    """How large a request may be, from what the user said and what the server has shown."""

    def __init__(self, tokens: int | None) -> None:
        self._tokens = tokens
        self._bytes: int | None = None

    def room(self, reply_tokens: object) -> int | None:
        """In bytes, leaving space for the reply. None while no limit is known."""
        if self._tokens is None:
            return self._bytes
        reserved = reply_tokens if isinstance(reply_tokens, int) and reply_tokens > 0 else min(self._tokens // 4, 4096)
        room = int((self._tokens - min(reserved, self._tokens // 2)) * BYTES_PER_TOKEN)
        return min(room, self._bytes or room)

    def learn_tokens(self, tokens: int) -> None:
        self._tokens = min(tokens, self._tokens or tokens)

    def learn_bytes(self, size: int) -> None:
        self._bytes = size


def compacted(groups: Sequence[Group], room: int) -> list[Group]:
    """`groups` in about `room` bytes, or as near as can be with the current request whole.

    What matters least goes first: the bulk of earlier tasks' tool results, then earlier tasks, the bulk of this task's
    results, its earlier steps, and at last the bulk of whatever is left.
    """
    current = max((i for i, group in enumerate(groups) if _is_request(group)), default=-1)
    earlier, steps = list(groups[: max(current, 0)]), list(groups[current + 1 :])
    request = [groups[current]] if current >= 0 else []
    room -= size_of([*request, (NOTE,)])

    earlier = _shortened(earlier, room - size_of(steps), _SHORT_CHARS)
    earlier = _newest(earlier, room - size_of(steps))
    while earlier and len(earlier) < current and not _is_request(earlier[0]):
        del earlier[0]  # An answer without its question misleads.
    room -= size_of(earlier)
    steps = _shortened(steps, room, _SHORT_CHARS)
    steps = _newest(steps, room) or _shortened(steps[-1:], room, _SHORTEST_CHARS, replies_too=True)

    kept = [*earlier, *request, *steps]
    return kept if len(kept) == len(groups) else [(NOTE,), *kept]


def room_for_current_task(groups: Sequence[Group]) -> int:
    """The least room in which `compacted` leaves out only earlier tasks."""
    current = max((i for i, group in enumerate(groups) if _is_request(group)), default=0)
    return size_of([*groups[current : current + 1], (NOTE,)]) + size_of(groups[current + 1 :])


def count_requests(groups: Sequence[Group]) -> int:
    return sum(map(_is_request, groups))


def size_of(groups: Sequence[Group]) -> int:
    if not groups:
        return 0
    size, messages = 0, []
    for message in itertools.chain(*groups):
        size += ENVELOPE_BYTES
        if message.attachments:
            size += ATTACHMENT_BYTES * len(message.attachments)
            message = replace(message, attachments=())
        if len(message.content) > _LONG_CHARS:
            size += _encoded_size(message.content)
            message = replace(message, content=" ")
        messages.append(message)
    return size + len(encode(messages))


def _encoded_size(text: str) -> int:
    """Returns the bytes that a text adds to JSON in place of one space.

    Every request of a conversation holds the same long results, so their sizes are kept, though not their text.
    """
    key = hash(text), len(text)
    if (size := _encoded_sizes.get(key)) is None:
        if len(_encoded_sizes) > _SIZES_KEPT:
            _encoded_sizes.clear()
        size = _encoded_sizes[key] = len(encode(text)) - len('" "')
    return size


def _is_request(group: Group) -> bool:
    return type(group[0]) is UserMessage


def _newest(groups: list[Group], room: int) -> list[Group]:
    for index in reversed(range(len(groups))):
        room -= size_of([groups[index]])
        if room < 0:
            return groups[index + 1 :]
    return groups


def _shortened(groups: list[Group], room: int, shortest: int, *, replies_too: bool = False) -> list[Group]:
    """Cuts the longest texts first, and none to under `shortest` characters."""
    result, limit = groups, max(room, shortest + 1)
    while limit > shortest and size_of(result) > room:
        limit = max(shortest, limit * 3 // 4)
        result = [tuple(_cut(message, limit, replies_too) for message in group) for group in groups]
    return result


def _cut(message: Message, limit: int, replies_too: bool) -> Message:
    if isinstance(message, ToolMessage | Note):
        return replace(message, content=cut(message.content, limit))
    if not (replies_too and isinstance(message, AssistantMessage)):
        return message
    calls = tuple(
        replace(call, arguments={k: cut(v, limit) if isinstance(v, str) else v for k, v in call.arguments.items()})
        for call in message.calls
    )
    return replace(message, content=cut(message.content, limit), calls=calls)
