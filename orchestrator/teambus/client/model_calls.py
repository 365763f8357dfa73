"""A task's model calls as they were sent, made again from the session's log and the journals of its open turns."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from teambus.core.archive import earlier_tasks
from teambus.core.briefing import conversation_of
from teambus.core.fold import apply
from teambus.core.state import State
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.commands import TaskRecord
from teambus_protocol.schema.events import AttachmentInfo
from teambus_protocol.schema.messages import AssistantMessage, Attachment, Json, Message, ToolMessage, ToolSpec
from teambus_protocol.schema.results import Usage, plain
from teambus_protocol.schema.sent import Abridgement, Sent
from teambus_protocol.schema.steps import ModelStep, Step, SummaryStep, in_call_order
from teambus_protocol.storage.attachments import read_attachment
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.journal import Journal
from teambus_protocol.storage.session_log import SessionLog
from teambus_worker.agent import summary
from teambus_worker.agent.abridge import abridged
from teambus_worker.agent.past import Past
from teambus_worker.agent.view import Conversation
from teambus_worker.models.attachments import Files
from teambus_worker.models.fitting import fitted
from teambus_worker.models.history import alternating


class Request(Struct, frozen=True):
    system: str
    messages: list[Json]
    tools: list[ToolSpec]
    schema: Json | None
    params: Json


class Attempt(Struct, frozen=True):
    model: str
    error: str
    at: float


class ModelCall(Struct, frozen=True, kw_only=True):
    agent_name: str
    path: list[str]
    turn: int
    model: str
    at: float
    seconds: float
    request: Request
    reply: Json | None
    """None if the call failed, and then `error` says why."""
    error: str | None
    usage: Usage
    failed_attempts: list[Attempt]
    exact: bool
    """False if the request could not be made again as it was sent, since other code made it."""

    def to_dict(self) -> Json:
        return plain(self)


@dataclass
class _Turn:
    opened: c.TurnOpened
    state: State
    """As it was when the turn opened."""
    steps: Sequence[Step] | None = None
    failed_call: ModelStep | None = None


async def model_calls(store: Store, record: TaskRecord) -> list[ModelCall]:
    turns, texts = await _read_log(store, record)
    reader, calls = HistoryReader(store), list[ModelCall]()
    for turn in turns:
        if turn.steps is None:
            await (journal := Journal(store, record.key, turn.opened.turn.number)).read()
            texts |= _texts_in(journal.steps)
            turn.steps = journal.steps
        if turn.failed_call or any(isinstance(step, ModelStep) for step in turn.steps):
            earlier = await reader.read(record.key, conversation_of(turn.state, turn.opened.thread))
            history = [*earlier, *turn.state.threads()[turn.opened.thread].correction]
            past = Past(reader, record.key, earlier_tasks(turn.state, turn.opened.thread, None), history)
            calls += [call async for call in _calls_of(store, turn, history, past, texts)]
    return sorted(calls, key=lambda call: call.at)


async def _read_log(store: Store, record: TaskRecord) -> tuple[list[_Turn], dict[str, str]]:
    """The task's turns, and the texts of all the session's prompts up to its end."""
    state, turns, texts = State(), dict[int, _Turn](), dict[str, str]()
    async for seq, entry in SessionLog(store, record.key).read():
        for position, change in enumerate(entry.changes):
            state = apply(state, change, seq, position)
            match change:
                case c.TurnOpened(record.task_id):
                    turns[change.turn.number] = _Turn(change, state)
                case c.TurnEnded(steps=steps, failed_call=failed):
                    texts |= _texts_in([*steps, *filter(None, [failed])])
                    if turn := turns.get(change.number):
                        turn.steps, turn.failed_call = steps, failed
                case c.TaskFinished(result) if result.task_id == record.task_id:
                    return [*turns.values()], texts
    return [*turns.values()], texts


def _texts_in(steps: Sequence[Step]) -> dict[str, str]:
    sent = (step.sent for step in steps if isinstance(step, ModelStep) and step.sent)
    return {digest: text for each in sent for digest, text in each.texts.items()}


async def _calls_of(
    store: Store, turn: _Turn, history: list[Message], past: Past, texts: dict[str, str]
) -> AsyncIterator[ModelCall]:
    async def read(attachment: Attachment) -> Attachment:
        return await read_attachment(store, attachment)

    opened, steps = turn.opened.turn, [*in_call_order(turn.steps or (), history), *filter(None, [turn.failed_call])]
    conversations: dict[tuple[Abridgement | None, str], Conversation] = {}
    for at, step in enumerate(steps):
        if not isinstance(step, ModelStep):
            continue
        sent, exact = step.sent or Sent(""), step.sent is not None
        note = texts.get(sent.note, "")
        if isinstance(step, SummaryStep):
            question = summary.question(note, await past.tasks(step.start, step.covers), step.room)
            conversation = Conversation(opened.agent_name, [question])
            conversation.catch_up([])
        else:
            if (sent.abridgement, note) not in conversations:  # A worker that takes a turn over may abridge otherwise.
                shown = await abridged(past, opened.agent_name, sent.abridgement, note) if sent.abridgement else history
                conversations[sent.abridgement, note] = Conversation(opened.agent_name, shown)
            (conversation := conversations[sent.abridgement, note]).catch_up(steps[:at])
        error = step.feedback or None if step is turn.failed_call or isinstance(step, SummaryStep) else None
        model = sent.failures[-1].target.model if error and sent.failures else step.message.model
        messages: Sequence[Message] = conversation.for_request(has_tools=bool(sent.tools), way_out=sent.way_out)
        if sent.fit:
            groups, fit = await fitted(Files(messages, read), sent.fit, model)
            messages, exact = alternating(groups), fit.size == sent.fit.size
        elif sent.as_stored:
            messages = conversation.stored
        tools = msgspec.json.decode(texts.get(sent.tools, "[]"), type=list[ToolSpec])
        if sent.fit and sent.fit.without_recall:
            tools = []
        schema = msgspec.json.decode(texts.get(sent.schema, "null"))
        params = msgspec.json.decode(texts.get(sent.params, "{}"))
        yield ModelCall(
            agent_name=opened.agent_name,
            path=[*turn.opened.teams],
            turn=opened.number,
            model=model,
            at=step.started,
            seconds=step.seconds,
            request=Request(texts.get(sent.system, ""), [*map(_shown, messages)], tools, schema, params),
            reply=None if error else _shown(step.message) | {"reasoning": step.reasoning, "rejected": step.rejected},
            error=error,
            usage=step.usage,
            failed_attempts=[Attempt(each.target.model, each.error, each.started) for each in sent.failures],
            exact=exact,
        )


def _shown(message: Message) -> Json:
    shown: Json = {"role": message.role, "content": message.content}
    if isinstance(message, ToolMessage):
        shown |= {"call_id": message.call_id, "name": message.name}
    elif isinstance(message, AssistantMessage) and message.calls:
        calls = ((call, call.arguments if call.malformed is None else call.malformed) for call in message.calls)
        shown["calls"] = [{"id": call.id, "name": call.name, "arguments": arguments} for call, arguments in calls]
    if message.attachments:
        shown["attachments"] = [AttachmentInfo(each.name, each.media_type, each.size) for each in message.attachments]
    return shown
