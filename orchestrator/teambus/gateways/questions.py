"""For callers that only get replies: a question is the reply, and the session's next message is its answer."""

import contextlib
from collections.abc import AsyncGenerator

from msgspec.structs import replace

from teambus import Question, Session, TaskHandle
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.messages import UserMessage
from teambus_protocol.schema.results import Result


async def until_question(handle: TaskHandle, session: Session) -> AsyncGenerator[Event, None]:
    """Yields the task's events. A question that is still open ends them, as if it were the result."""
    async with contextlib.aclosing(handle.events()) as events:
        async for event in events:
            if event.type == "question_asked" and any(q.id == event.question_id for q in await session.questions()):
                asked = Result(
                    status="done", content=event.content or "", task_id=handle.task_id, session_id=session.id
                )
                yield replace(event, result=asked)
                return
            yield event


async def open_question(session: Session, message: UserMessage) -> Question | None:
    """Returns the question that this message is the answer to, if the session has one."""
    questions = await session.questions()
    if questions and message.attachments:
        raise InvalidInput("The team has asked a question, whose answer is text. Send the files after that.")
    return questions[0] if questions else None
