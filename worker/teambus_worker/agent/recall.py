"""The tool by which a model reads what its prompt leaves out of earlier tasks."""

import math
import re
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from teambus_protocol.schema.attachments import attachments_in, newest_that_fit
from teambus_protocol.schema.errors import ToolError
from teambus_protocol.schema.messages import Attachment, Json, Message, ToolMessage, ToolSpec
from teambus_protocol.schema.text import cut
from teambus_worker.agent.abridge import LONG_RESULT_CHARS
from teambus_worker.agent.past import Past, in_words
from teambus_worker.agent.turn_context import TurnContext
from teambus_worker.tools.base import Tool, ToolContext, ToolOptions

RESULT_CHARS = 16_000
PASSAGE_CHARS = 12_000
"""A longer message is searched and given in parts."""
_OVERLAP_CHARS = 500
_MOST_WORDS = 32
_KEPT_OF_EQUAL_MATCHES = 50
_ABOUT = "Search the earlier part of this conversation, which you are not shown in full, and get its exact text."
_PARAMETERS: Json = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "Words that the text holds."}},
    "required": ["query"],
}


class Passage(NamedTuple):
    position: int
    text: str
    message: Message
    is_shown: bool
    """The model has it in its prompt."""


def recall_tools() -> list[Tool]:
    """The second name is for an agent that has a tool of its own with the first."""
    options = ToolOptions(idempotent=True, recalls=True)
    return [Tool(ToolSpec(name, _ABOUT, _PARAMETERS), _bind, options) for name in ("recall", "recall_earlier")]


def _bind(arguments: Json, context: ToolContext) -> Callable[[], Awaitable[str | list[str | Attachment]]]:
    if not isinstance(query := arguments.get("query"), str | int) or not str(query).strip():
        raise ToolError("This needs 'query': a few words that the earlier text holds.")

    async def run() -> str | list[str | Attachment]:
        assert isinstance(context, TurnContext) and context.access
        access = context.access
        passages = await search(access.past, str(query), access.tasks_shown) if access.past else []
        if not passages:
            return "Nothing earlier in this conversation holds those words. Try others."
        files = newest_that_fit(attachments_in(passage.message for passage in passages))
        text = "\n\n".join(passage.text for passage in passages)
        return [text, *[await access.read(file) for file in files]] if files else text

    return run


async def search(past: Past, query: str, shown: int) -> list[Passage]:
    """Returns the best matches that fit in a result, in the order said. The latest `shown` tasks are in the prompt."""
    phrase = cut(query, 500).strip().casefold()
    words = list(dict.fromkeys(re.findall(r"\w+", phrase)))[:_MOST_WORDS]
    terms = {phrase, *words}
    by_terms = defaultdict[tuple[frozenset[str], bool], deque[Passage]](lambda: deque(maxlen=_KEPT_OF_EQUAL_MATCHES))
    holders, position, number = Counter[str](), 0, 0
    async for task in past.each_task(0, past.count):
        for message, told in in_words(task):
            is_result = isinstance(message, ToolMessage)
            if isinstance(message, ToolMessage) and message.call_id.casefold() in terms:  # A shortened result names it.
                return [Passage(position, message.content, message, is_shown=False)]
            is_shown = number >= past.count - shown and not (is_result and len(told) > LONG_RESULT_CHARS)
            for text in _parts_of(told):
                folded, position = text.casefold(), position + 1
                if found := frozenset(term for term in terms if term in folded):
                    by_terms[found, is_shown].append(Passage(position, text, message, is_shown))
                    holders.update(found)
        number += 1

    def score(found: frozenset[str]) -> float:
        """A rare word says more than a common one."""
        return sum(math.log(1 + position / holders[term]) for term in found)

    scored = [(score(found), passage) for (found, _), passages in by_terms.items() for passage in passages]
    return _best([each for each in scored if not each[1].is_shown] or scored)


def _best(scored: list[tuple[float, Passage]]) -> list[Passage]:
    scored.sort(key=lambda each: (each[0], each[1].position), reverse=True)
    best, free = list[Passage](), RESULT_CHARS
    for score, passage in scored:
        if score >= scored[0][0] / 2 and len(passage.text) <= free:
            best.append(passage)
            free -= len(passage.text) + 2
    return sorted(best, key=lambda passage: passage.position)


def _parts_of(text: str) -> Iterator[str]:
    """They overlap, so that no phrase is lost between two."""
    for start in range(0, max(len(text) - _OVERLAP_CHARS, 1), PASSAGE_CHARS - _OVERLAP_CHARS):
        stop = start + PASSAGE_CHARS
        yield f"{'[...] ' if start else ''}{text[start:stop]}{' [...]' if stop < len(text) else ''}"
