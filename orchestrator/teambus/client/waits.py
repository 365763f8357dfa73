"""Ending the waits that are for a person: deciding a tool call, and answering a question."""

import time

import anyio

from teambus.client.link import Link
from teambus.client.pending import commands_in_inbox
from teambus.coordinator.replay import load
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.calls import ApprovalWait, QuestionWait, Verdict
from teambus_protocol.schema.changes import CallEnded
from teambus_protocol.schema.commands import Cancel, Decide, SessionRef
from teambus_protocol.schema.errors import InvalidInput, NotFound
from teambus_protocol.schema.ids import session_key
from teambus_protocol.schema.limits import check_id, check_json, check_message
from teambus_protocol.schema.messages import MAX_SHOWN_CHARS, Json
from teambus_protocol.schema.text import cut, encodable
from teambus_protocol.storage.session_log import SessionLog


def approval(by: str | None, arguments: Json | None) -> Verdict:
    return Verdict(True, by=_name(by), arguments=None if arguments is None else check_json("arguments", arguments))


def denial(reason: str, by: str | None) -> Verdict:
    if not isinstance(reason, str):
        raise InvalidInput(f"The reason must be text, not {type(reason).__name__}.")
    return Verdict(False, cut(encodable(reason), MAX_SHOWN_CHARS), by=_name(by))


def answer(text: str, key: str = "") -> Verdict:
    return Verdict(True, answer=check_message(text), key=key)


async def end_wait(link: Link, wait_id: str, verdict: Verdict) -> None:
    """The coordinator has the last word. These checks let a mistake be told even while none is up."""
    store, what = await link.store(), "approval" if verdict.answer is None else "question"
    ref = await _find(store, what, check_id(f"{what} id", wait_id))
    key = session_key(ref.team, ref.session_id)
    actions = {seq: action async for seq, action in commands_in_inbox(store, key)}
    state = (replay := await load(store, key)).state
    wait = next((wait for wait in state.waits() if wait.id == wait_id), None)
    if wait is None:
        raise InvalidInput(f"The {what} {wait_id!r} {_fate(await _stored_verdict(store, ref, wait_id))}.")
    if isinstance(wait, QuestionWait) != (what == "question"):
        remedy = (
            "a question. Use `answer`" if isinstance(wait, QuestionWait) else "an approval. Use `approve` or `deny`"
        )
        raise InvalidInput(f"{wait_id!r} is {remedy}.")
    for action in (action for seq, action in actions.items() if seq > replay.admitted):
        if isinstance(action, Decide) and action.approval_id == wait_id:
            raise InvalidInput(f"The {what} {wait_id!r} {_fate(action.verdict)}.")
        if isinstance(action, Cancel) and state.task and action.task_id in (None, state.task.id):
            raise InvalidInput(f"The {what} {wait_id!r} {_fate(None)}.")
    if wait.until and time.time() >= wait.until:
        raise InvalidInput(f"The {what} {wait_id!r} {_fate(Verdict(False, expired=True))}.")
    if verdict.arguments is not None and isinstance(wait, ApprovalWait):
        _check_arguments(wait, verdict.arguments)
    await link.command(ref.team, ref.session_id, Decide(wait_id, verdict, time.time()), can_wait=True)


async def verdict_of(store: Store, wait_id: str) -> Verdict | None:
    """How a wait that is no longer open ended. None if it did so with its task."""
    return await _stored_verdict(store, await _find(store, "wait", wait_id), wait_id)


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


def _check_arguments(wait: ApprovalWait, arguments: Json) -> None:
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


async def _find(store: Store, what: str, wait_id: str) -> SessionRef:
    # A quick client sees the request's event a moment before the coordinator has stored the pointer.
    for pause in (0.02, 0.1, 0.4, 1, 0):
        if stored := await store.last(store.names.sessions, store.names.approval(wait_id)):
            return codec.decode(stored.data, SessionRef)
        await anyio.sleep(pause)
    raise NotFound(f"There is no {what} {wait_id!r}. `teambus {what}s` lists those that wait.")


async def _stored_verdict(store: Store, ref: SessionRef, wait_id: str) -> Verdict | None:
    async for _, entry in SessionLog(store, session_key(ref.team, ref.session_id)).read(ref.seq):
        for change in entry.changes:
            if isinstance(change, CallEnded) and change.call.id == wait_id:
                return change.verdict
    return None
