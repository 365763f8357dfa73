"""An agent of any framework as a member, over A2A.

A message is sent at most once. From the first reply on, the turn's note is the remote task's id. So a successor can go
back to that task, or else knows that it cannot tell what became of the message.
"""

import contextlib
import functools
import time
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from importlib.util import find_spec
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from teambus_protocol.schema.attachments import check_attachments, mention, with_attachments
from teambus_protocol.schema.calls import ANSWER, CodeCall, QuestionWait
from teambus_protocol.schema.errors import AgentUnavailable, InvalidInput, MissingExtra
from teambus_protocol.schema.ids import digest, new_call_id
from teambus_protocol.schema.limits import MAX_BODY_BYTES
from teambus_protocol.schema.messages import (
    AssistantMessage,
    Attachment,
    ToolCall,
    ToolMessage,
    UserMessage,
    current_request,
    unanswered,
)
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.steps import ContextChange, FunctionStep, ModelStep, ToolStep
from teambus_protocol.schema.teams import AgentInfo
from teambus_protocol.schema.text import cut
from teambus_protocol.schema.turns import Answered, Failed, Outcome, Suspended
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.base import DEFAULT_CONCURRENCY, LocalAgent, TakeTurn
from teambus_worker.agent.run_once import Finished, run_once
from teambus_worker.models.endpoint import endpoint_at

if TYPE_CHECKING:
    from teambus_worker.remote.a2a_client import RemoteClient, RemoteReply

CANCEL_SECONDS = 5


class A2AMember(LocalAgent):
    describes_itself = True
    _remote: "RemoteClient"

    def __init__(self, url: str, *, name: str | None = None, headers: Mapping[str, str] | None = None) -> None:
        if not find_spec("a2a"):
            raise MissingExtra.of("A2AAgent", "a2a")
        headers = {} if headers is None else headers
        if not isinstance(headers, Mapping) or not all(isinstance(s, str) for pair in headers.items() for s in pair):
            raise InvalidInput("headers must be a dict of text to text.")
        self._endpoint = endpoint_at("An A2AAgent's url", str(url), None, headers, example="http://localhost:9000")
        self.url = self._endpoint.shown
        if name is None:
            with ThreadPoolExecutor(1) as thread:  # This one may have an event loop.
                name = thread.submit(anyio.run, self._name_on_card).result()
        super().__init__(name, None, (), None, DEFAULT_CONCURRENCY)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_remote", "_team_of_one")}

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[tuple[AgentInfo, TakeTurn]]:
        from teambus_worker.remote.a2a_client import connected

        async with connected(self._endpoint) as self._remote:
            card = {"role": self._remote.role, "examples": self._remote.examples, "tools": [*self._remote.skills]}
            yield replace(self.info(), tool_descriptions=self._remote.skills, **card), self._take_turn

    async def abandon(self, note: str) -> None:
        with anyio.move_on_after(CANCEL_SECONDS):
            await self._remote.cancel(note)

    async def _name_on_card(self) -> str:
        from teambus_worker.remote.a2a_client import connected

        try:
            async with connected(self._endpoint) as remote:
                name = remote.name
        except AgentUnavailable as error:
            raise AgentUnavailable(f"{error} With name=, its card is needed only when its worker starts.") from None
        if not name:
            raise InvalidInput(f"The A2A card under {self.url} has no name. Give one: A2AAgent(url, name=...).")
        return name

    async def _take_turn(self, active: ActiveTurn) -> Outcome:
        from teambus_worker.remote.a2a_client import Lost

        question = next((call for call in unanswered(active.history) if "task_id" in call.extra), None)
        if question and not active.verdict(question.id):  # A retry asks again.
            return _waiting_for(question)
        if not (active.steps and isinstance(active.steps[-1], FunctionStep)):
            is_correction = bool(active.turn.messages)
            if (earlier := active.earlier_answer()) and not is_correction:
                active.add(earlier)
            else:
                try:
                    await active.record(await self._exchange_once(active, question))
                except Lost as error:  # With no step, so that it stays unknown in a retry.
                    cause = f"{self.name}, at {self.url}, may have taken the message, so its outcome is unknown."
                    return Failed(Failure("interrupted", f"{cause} {error}"))
        step = active.steps[-1]
        assert isinstance(step, FunctionStep)
        if step.error:
            return Failed(step.error)
        return _waiting_for(step.message.calls[0]) if step.message.calls else Answered(step.message.content)

    async def _exchange_once(self, active: ActiveTurn, question: ToolCall | None) -> FunctionStep:
        from teambus_worker.remote.a2a_client import Lost

        knows_remote_task = bool(active.note or question)  # Then it can ask what became of the message.
        call, exchange = CodeCall(call_id=ANSWER, name=self.name), functools.partial(self._exchange, active, question)
        ending = await run_once(active, call, active.answer_context(), exchange, idempotent=knows_remote_task)
        if not isinstance(ending, Finished):
            raise Lost("The exchange was cut off, and the message was not sent again.")
        return ending.value

    async def _exchange(self, active: ActiveTurn, question: ToolCall | None) -> FunctionStep:
        from teambus_worker.remote.a2a_client import NotSent

        started, turn = time.time(), active.turn

        def step(
            message: AssistantMessage, change: ContextChange | None = None, error: Failure | None = None
        ) -> FunctionStep:
            return FunctionStep(
                replace(message, agent_name=turn.agent_name), change, None, error, started, time.time() - started
            )

        def failure(cause: str) -> FunctionStep:
            return step(AssistantMessage(), error=Failure("agent", f"{self.name}, at {self.url}, {cause}"))

        active.progress.begin_step(0)
        try:
            reply = await self._reply(active, question)
        except NotSent as error:
            return failure(f"did not take the message. {error}")
        text = cut(reply.text, MAX_BODY_BYTES // 4)
        if reply.state == "failed":
            return failure(f"failed. {text}")
        # A fork has a copy of the session's context, and must not share its remote conversation.
        change = ContextChange({self._context_key: {"session": turn.session_key, "context_id": reply.context_id}})
        if reply.state == "done":
            if reply.files and (problem := await _record_files(active, reply.files)):
                made = step(AssistantMessage(f"{text}\n[Its files were not kept. {problem}]"), change)
                return replace(made, not_stored=problem)
            return step(AssistantMessage(text if text.strip() else "Done."), change)
        where = {name: value for name, value in asdict(reply).items() if name != "files"} | {"text": ""}
        asking = {"question": text if text.strip() else f"{self.name} needs more from you. What should it know?"}
        return step(
            AssistantMessage(calls=(ToolCall(new_call_id(), "ask_user", asking, extra=where),)),
            change,
        )

    async def _reply(self, active: ActiveTurn, question: ToolCall | None) -> "RemoteReply":
        from teambus_worker.remote.a2a_client import RemoteReply

        turn, remote = active.turn, self._remote
        if question:
            verdict = active.verdict(question.id)
            after, said = RemoteReply(**question.extra), UserMessage((verdict and verdict.answer) or "")
            if not active.steps:
                await active.record(ToolStep(ToolMessage(question.id, question.name, said.content)))
            if active.cut_off(ANSWER) and not active.note and not await remote.is_still_asking(after):
                await active.keep_note(after.task_id)
        else:
            known = active.context.get(self._context_key)
            is_ours = isinstance(known, dict) and known.get("session") == turn.session_key
            after = RemoteReply("done", "", "", str(known["context_id"]) if is_ours and known else "")
            said = next(message for message in reversed(active.history) if isinstance(message, UserMessage))
            said = replace(said, content=current_request(active.history))

        async def begun(task_id: str) -> None:
            await active.keep_note(task_id)
            holding.enter_context(active.held_up())  # From now on, a worker that is stopping can hand the turn on.

        with active.asking_model(), contextlib.ExitStack() as holding:
            if active.note:
                holding.enter_context(active.held_up())
                return await remote.follow(active.note, after, active.progress)
            [whole] = await with_attachments([said], active.read)
            assert isinstance(whole, UserMessage)
            message_id = digest(turn.session_key, turn.task_id, str(turn.number))
            return await remote.send(message_id, whole, after, active.progress, begun)

    @property
    def _context_key(self) -> str:
        return f"a2a:{self.name}"


async def _record_files(active: ActiveTurn, files: tuple[Attachment, ...]) -> str:
    """Stores them as a tool's result, which is how a conversation holds an agent's files. Returns why it cannot."""
    try:
        files = check_attachments(files)
    except InvalidInput as error:
        return str(error)
    if not active.replies:  # An earlier holder of the turn may have done either part.
        call = ToolCall(new_call_id(), "send_files", implied=True)
        await active.record(ModelStep(AssistantMessage(calls=(call,), agent_name=active.turn.agent_name)))
    for call in unanswered(active.messages):
        stored = tuple([await active.store(file) for file in files])
        await active.record(ToolStep(ToolMessage(call.id, call.name, mention(files), attachments=stored)))
    return ""


def _waiting_for(question: ToolCall) -> Suspended:
    return Suspended((QuestionWait(call_id=question.id, name=question.name, text=question.arguments["question"]),))
