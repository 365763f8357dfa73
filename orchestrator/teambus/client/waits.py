"""The waits that are for a person: deciding a tool call, answering a question, and reading about either."""

import time

import anyio
from msgspec import Struct

from teambus.client.access import check_access
from teambus.client.link import Link
from teambus.client.pending import state_and_commands
from teambus.client.view import WaitView, verdicts_in, wait_view
from teambus.coordinator.replay import load
from teambus.core.state import ROOT, teams_around
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.calls import Approval, Question, Verdict
from teambus_protocol.schema.changes import TaskStarted
from teambus_protocol.schema.commands import Cancel, Decide, SessionRef
from teambus_protocol.schema.errors import InvalidInput, NotFound
from teambus_protocol.schema.ids import session_key
from teambus_protocol.schema.limits import check_id, check_json, check_message
from teambus_protocol.schema.messages import MAX_SHOWN_CHARS, Json, corrections_in
from teambus_protocol.schema.text import cut, encodable
from teambus_protocol.storage.session_log import SessionLog


class WaitContext(Struct, frozen=True):
    """What led up to a wait, for the person who ends it."""

    message: str
    """The task's."""
    said: str
    """What the model said with its call."""
    path: tuple[str, ...]
    """The nested teams that it is in."""
    corrections: tuple[str, ...] = ()
    """The messages that have joined the task since."""


def approval(by: str | None, arguments: Json | None, key: str | None = None, reason: str = "") -> Verdict:
    checked = None if arguments is None else check_json("arguments", arguments)
    return Verdict(True, _reason(reason), by=_name(by), arguments=checked, key=_key(key))


def denial(reason: str, by: str | None, key: str | None = None) -> Verdict:
    return Verdict(False, _reason(reason), by=_name(by), key=_key(key))


def answer(text: str, key: str | None = None) -> Verdict:
    return Verdict(True, answer=check_message(text), key=_key(key))


async def end_wait(link: Link, wait_id: str, verdict: Verdict) -> None:
    """Stores the verdict, unless one with its key has ended the wait. Raises `InvalidInput` if it cannot be taken."""
    store = await link.store()
    kind = "approval" if verdict.answer is None else "question"
    ref = await _find(link, kind, check_id(f"{kind} id", wait_id))
    try:
        await _check_verdict(store, ref, kind, wait_id, verdict)
        await link.command(ref.team, ref.session_id, Decide(wait_id, verdict, time.time()), can_wait=True)
    except InvalidInput:
        first = await _stored_verdict(store, ref, wait_id) if verdict.key else None
        if first is None or first.key != verdict.key:
            raise


async def verdict_of(link: Link, wait_id: str) -> Verdict | None:
    """Returns the verdict that ended a wait, or None if it is open or has ended with its task."""
    return await _stored_verdict(await link.store(), await _find(link, "wait", wait_id), wait_id)


async def context_of(store: Store, wait: Approval | Question) -> WaitContext | None:
    """Returns what led up to a wait, or None if it has ended."""
    task = (await load(store, session_key(wait.team, wait.session_id))).state.task
    if task is None:
        return None
    for thread_id, thread in task.threads.items():
        if any(each.id == wait.id for each in thread.waits()):
            said = "" if task.guarded or thread.has_step_under_way() else thread.messages[-1].content
            request, *later = task.threads[ROOT].messages
            return WaitContext(request.content, said, teams_around(task.threads, thread_id), corrections_in(later))
    return None


async def task_answered_with(log: SessionLog, key: str) -> str | None:
    """Returns the id of the session's latest task, if a verdict with this key has ended one of its waits."""
    store = log.store
    stored = await store.last(store.names.sessions, store.names.log(log.key))
    while stored:
        entry = await log.open(stored)
        for task_id, _, verdict in verdicts_in(entry):
            if verdict.key == key:
                return task_id
        if not entry.previous or any(isinstance(change, TaskStarted) for change in entry.changes):
            break
        stored = await store.get(store.names.sessions, entry.previous)
    return None


async def _check_verdict(store: Store, ref: SessionRef, kind: str, wait_id: str, verdict: Verdict) -> None:
    """Raises what the coordinator would. It has the last word, but a mistake must be told even while none is up."""
    state, actions = await state_and_commands(store, session_key(ref.team, ref.session_id))
    wait = next((wait_view(wait) for wait in state.waits() if wait.id == wait_id), None)
    if wait is None:
        raise InvalidInput(f"The {kind} {wait_id!r} {_fate(await _stored_verdict(store, ref, wait_id))}.")
    if wait.kind == "signal":
        raise InvalidInput(f"{wait_id!r} waits for a signal. Use `send`.")
    if bool(wait.question) != (kind == "question"):
        remedy = "a question. Use `answer`" if wait.question else "an approval. Use `approve` or `deny`"
        raise InvalidInput(f"{wait_id!r} is {remedy}.")
    for action in actions:
        if isinstance(action, Decide) and action.approval_id == wait_id:
            if verdict.key and action.verdict.key == verdict.key:
                return
            raise InvalidInput(f"The {kind} {wait_id!r} {_fate(action.verdict)}.")
        if isinstance(action, Cancel) and state.task and action.task_id in (None, state.task.id):
            raise InvalidInput(f"The {kind} {wait_id!r} {_fate(None)}.")
    if wait.until and time.time() >= wait.until:
        raise InvalidInput(f"The {kind} {wait_id!r} {_fate(Verdict(False, expired=True))}.")
    if verdict.arguments is not None:
        _check_arguments(wait, verdict.arguments)


def _reason(reason: str) -> str:
    if not isinstance(reason, str):
        raise InvalidInput(f"The reason must be text, not {type(reason).__name__}.")
    return cut(encodable(reason), MAX_SHOWN_CHARS)


def _key(key: str | None) -> str:
    if not isinstance(key, str | None):
        raise InvalidInput(f"The key must be text, not {type(key).__name__}.")
    return encodable(key or "")


def _name(by: str | None) -> str | None:
    return None if by is None else check_id("name given as `by`", by)


def _fate(verdict: Verdict | None) -> str:
    if verdict is None:
        return "is void, since its task has ended or was cancelled"
    if verdict.withdrawn:
        return "is no longer needed"
    if verdict.expired:
        return "has expired, and its call was not made"
    if verdict.answer is not None:
        return "was already answered, and the first answer stands"
    by = f" by {verdict.by!r}" if verdict.by else ""
    return f"was already {'approved' if verdict.approved else 'denied'}{by}, and the first decision stands"


def _check_arguments(wait: WaitView, arguments: Json) -> None:
    from jsonschema import Draft202012Validator, FormatChecker
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    if not wait.parameters:
        raise InvalidInput("An older teambus stored this approval, so its arguments cannot be checked or changed.")
    # An empty registry, so that a schema's references to other hosts are not fetched.
    schema = {"additionalProperties": False} | wait.parameters
    validator = Draft202012Validator(schema, registry=Registry(), format_checker=FormatChecker(["date", "uuid"]))
    try:
        error = best_match(validator.iter_errors(arguments))
    except Unresolvable as missing:
        raise InvalidInput(f"The tool's schema refers to {missing.ref!r}, so arguments cannot be checked.") from None
    if error:
        where = "".join(f"{part!r}: " for part in error.absolute_path)
        raise InvalidInput(
            f"These arguments do not suit the tool: {where}{cut(error.message, 500)}. They replace all of the model's. "
            "Nothing was decided."
        )


async def _find(link: Link, what: str, wait_id: str) -> SessionRef:
    store = await link.store()
    # A quick client sees the request's event a moment before the coordinator has stored the pointer.
    for pause in (0.02, 0.1, 0.4, 1, 0):
        if stored := await store.last(store.names.sessions, store.names.approval(wait_id)):
            ref = codec.decode(stored.data, SessionRef)
            await check_access(link, session_key(ref.team, ref.session_id), f"{what} {wait_id!r}")
            return ref
        await anyio.sleep(pause)
    raise NotFound(f"There is no {what} {wait_id!r}. `teambus {what}s` lists those that wait.")


async def _stored_verdict(store: Store, ref: SessionRef, wait_id: str) -> Verdict | None:
    async for _, entry in SessionLog(store, session_key(ref.team, ref.session_id)).read(ref.seq):
        for _, ended_id, verdict in verdicts_in(entry):
            if ended_id == wait_id:
                return verdict
    return None
