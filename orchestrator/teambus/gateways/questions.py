"""For callers that only get replies: a question is the reply, and the session's next message is its answer."""

import contextlib
from collections.abc import AsyncGenerator

from msgspec.structs import replace

from teambus.client import waits
from teambus.client.handle import TaskHandle
from teambus.client.link import Link
from teambus.client.session import Session
from teambus_protocol.schema.changes import CallEnded, TaskStarted
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import session_key
from teambus_protocol.schema.messages import UserMessage
from teambus_protocol.schema.results import Result
from teambus_protocol.storage.session_log import SessionLog


async def until_question(handle: TaskHandle, session: Session) -> AsyncGenerator[Event, None]:
    """The task's events. A question that is still open ends them, as if it were the result."""
    async with contextlib.aclosing(handle.events()) as events:
        async for event in events:
            if event.type == "question_asked" and any(q.id == event.question_id for q in await session.questions()):
                asked = Result(
                    status="done", content=event.content or "", task_id=handle.task_id, session_id=session.id
                )
                yield replace(event, result=asked)
                return
            yield event


async def answer_question(link: Link, session: Session, message: UserMessage, key: str | None) -> str | None:
    """The id of the task that took the message as an answer, if one did. `key` is the request's idempotency key."""
    if key and (task_id := await _answered_with(link, session, key)):
        return task_id
    for question in await session.questions():
        if message.attachments:
            raise InvalidInput("The team has asked a question, whose answer is text. Send the files after that.")
        await waits.end_wait(link, question.id, waits.answer(message.content, key or ""))
        return question.task_id
    return None


async def _answered_with(link: Link, session: Session, key: str) -> str | None:
    """A repeat comes soon after its request, so this looks only at the session's latest task."""
    store = await link.store()
    log = SessionLog(store, session_key(session.team, session.id))
    last = await log.last()
    while last:
        for change in reversed(last[1].changes):
            if isinstance(change, CallEnded) and change.verdict.key == key:
                return change.task_id
            if isinstance(change, TaskStarted):
                return None
        stored = await store.get(store.names.sessions, last[1].previous) if last[1].previous else None
        last = (stored.seq, await log.open(stored)) if stored else None
    return None
