"""Before a turn's first model call: having a summary written if one is due, and abridging the history.

Each summary is a step in the turn's journal, so a successor finds it there and does not ask for it again.
"""

import math
from typing import NamedTuple

from msgspec.structs import replace

from teambus_protocol.schema.earlier import NO_SUMMARY, Summary
from teambus_protocol.schema.messages import AssistantMessage, Message
from teambus_protocol.schema.sent import Abridgement
from teambus_protocol.schema.steps import SummaryStep
from teambus_protocol.telemetry.logs import log
from teambus_worker.agent import summary as summaries
from teambus_worker.agent.abridge import Candidates, abridged
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.model_call import call_model, new_request
from teambus_worker.agent.past import Past
from teambus_worker.models.base import Model, Unshown
from teambus_worker.models.choice import is_scripted
from teambus_worker.models.compaction import BYTES_PER_TOKEN
from teambus_worker.models.scripted import ScriptedModel
from teambus_worker.models.semantic import SemanticRouter

PATIENCE_WITH_SUMMARY_MODEL = 5
"""Seconds. An answer is not held up for long by a model that it does not need."""
MOST_TOKENS = 4096
"""Some servers refuse a request that allows a longer reply."""


class Remembered(NamedTuple):
    history: list[Message]
    abridgement: Abridgement | None = None
    """None if that is the turn's own history."""
    note: str = ""
    offers_recall: bool = False


async def remember(model: Model, active: ActiveTurn, recall: str | None) -> Remembered:
    """`recall` is the name under which the agent can be offered that tool."""
    past, name = active.past, active.turn.agent_name
    if past is None or isinstance(model, SemanticRouter):  # A router reads only the request.
        return Remembered(active.history)
    earlier = past.earlier
    if earlier.tokens is None:
        summary, abridgement, recall = (
            NO_SUMMARY,
            Abridgement(shown=min(past.count - earlier.archived + past.copies, past.count)),
            None,
        )
    else:
        room = _room(earlier.tokens, model)
        candidates = await _candidates(past, active, room)
        if await _summarise(model, active, past, candidates.summary_should_cover(), room):
            candidates = await _candidates(past, active, room)
        summary, abridgement = _latest_summary(past, active), candidates.abridgement()

    first_shown = past.count - abridgement.shown
    has_gap = first_shown > summary.covers or earlier.lacks_start
    is_any_left_out = bool(first_shown or has_gap) or abridgement.with_own_results is not None
    if not (is_any_left_out or earlier.archived):
        return Remembered(active.history)
    prefaces = await past.tasks(0, min(earlier.prefaces, first_shown)) if earlier.prefaces else []
    is_told = not isinstance(model, ScriptedModel)  # A script's function takes each message for the user's own.
    note = summaries.note_on(summary, prefaces, has_gap=has_gap and is_told, recall=recall)
    abridgement = replace(abridgement, has_gap=has_gap)
    return Remembered(
        await abridged(past, name, abridgement, note), abridgement, note, is_any_left_out and bool(recall)
    )


def _room(tokens: int, model: Model) -> int:
    """In bytes. Of a small context window, half is left for the instructions, the tools and the task itself."""
    return int(min(tokens * BYTES_PER_TOKEN, (model._room() or math.inf) / 2))


def _latest_summary(past: Past, active: ActiveTurn) -> Summary:
    return next((step.summary for step in reversed(active.summaries) if step.summary), past.earlier.summary)


async def _candidates(past: Past, active: ActiveTurn, room: int) -> Candidates:
    earlier, summary = past.earlier, _latest_summary(past, active)
    first = min(max(summary.covers, earlier.archived - earlier.may_show_archived), past.count)
    return Candidates(active.turn.agent_name, await past.tasks(first, past.count), first, summary, room)


async def _summarise(model: Model, active: ActiveTurn, past: Past, to_cover: int, room: int) -> bool:
    """Adds to the summary until it covers that many tasks, or a request fails. Says whether any was made."""
    writer = active.summary_model or model
    if past.earlier.summary_has_failed or (writer is model and is_scripted(model)):
        return False
    has_asked = False
    while (so_far := _latest_summary(past, active)).covers < to_cover:
        if any(step.has_failed for step in active.summaries):
            break
        active.between_steps()
        await active.check_spending()
        await active.record(await _ask(writer, active, past, so_far, to_cover, room))
        has_asked = True
    return has_asked


async def _ask(writer: Model, active: ActiveTurn, past: Past, so_far: Summary, to_cover: int, room: int) -> SummaryStep:
    known_room = writer._room()
    room = int(min(room, (known_room or math.inf) / 2))
    tasks = await summaries.next_stretch(past, so_far.covers, to_cover, room)
    request = new_request(
        active,
        system=summaries.INSTRUCTIONS,
        messages=(summaries.question(so_far.text, tasks, room),),
        # A model that thinks first needs more than the summary's own length, and a small one may never stop.
        params={"max_tokens": min(summaries.longest_summary(room) // 2, MOST_TOKENS)},
        patience=PATIENCE_WITH_SUMMARY_MODEL if active.summary_model else math.inf,
    )
    blank = SummaryStep(AssistantMessage(), start=so_far.covers, covers=so_far.covers + len(tasks), room=room)
    step, _ = await call_model(writer, active, request, Unshown(), blank, so_far.text)
    text = summaries.as_summary(step.message.content, room)
    step = replace(step, message=replace(step.message, content=text, calls=(), extra={}), rejected="summary")
    if not (text or step.feedback):
        step = replace(step, feedback="The model gave no summary.")
    if step.feedback and writer._room() != known_room:  # It has just learned its window, so the next try asks for less.
        return replace(step, rejected="abandoned")
    if step.feedback:
        log().warning("no summary could be made of earlier tasks", cause=step.feedback)
    return step
