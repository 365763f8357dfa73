"""The page's routes for approvals, questions and signals, and for commands that no coordinator has taken yet."""

import functools

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Struct
from msgspec.structs import asdict

from teambus import Client
from teambus.cached_read import CachedRead
from teambus.web.bodies import as_json, read_body
from teambus.web.task_state import request_of, shown_verdict
from teambus_protocol.schema.calls import Approval, Question, Verdict
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.text import cut

SHOWN = 100
CONTEXT_CHARS = 2000


class Decision(Struct, frozen=True):
    approval_id: str
    approved: bool
    reason: str = ""
    by: str | None = None
    arguments: str | None = None
    """As JSON text."""


class Answer(Struct, frozen=True):
    question_id: str
    text: str


class Signal(Struct, frozen=True):
    task_id: str
    name: str
    value: str
    """As JSON text. Empty for none."""
    wait_id: str


class WaitsApi:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.approvals, self.questions = CachedRead(client.approvals), CachedRead(client.questions)
        self._contexts: dict[object, dict[tuple[str, float], Json]] = {}
        """For each list, those of the waits that it last had. What led up to a wait never changes."""

    def routes(self) -> list[web.RouteDef]:
        reads: dict[str, Handler] = {
            "approvals": functools.partial(self._listed, self.approvals),
            "questions": functools.partial(self._listed, self.questions),
            "verdict": self._verdict,
            "session/pending": self._pending,
        }
        gets = [web.get(f"/api/{path}", handler, allow_head=False) for path, handler in reads.items()]
        writes = {"decide": self._decide, "answer": self._answer, "signal": self._signal}
        return [*gets, *(web.post(f"/api/{path}", handler) for path, handler in writes.items())]

    async def _listed(
        self, found: CachedRead[list[Approval]] | CachedRead[list[Question]], _: web.Request
    ) -> web.Response:
        waiting = await found.get()
        known, rows = self._contexts.get(found, {}), []
        contexts = {}
        for wait in waiting[:SHOWN]:
            request = request_of(wait)
            key = wait.id, request["began_at"]  # After an erasure, another task's wait can have the same id.
            contexts[key] = known.get(key) or await self._context(wait)
            given = await self._client.session(wait.team, wait.session_id).pending_verdict(wait.id)
            where = {"team": wait.team, "session_id": wait.session_id, "task_id": wait.task_id}
            rows.append(request | where | contexts[key] | {"verdict": given and shown_verdict(given)})
        self._contexts[found] = contexts
        return as_json({"rows": rows, "total": len(waiting)})

    async def _context(self, wait: Approval | Question) -> Json:
        """Returns what a person needs in order to decide: the user's message, and what the model said with its call."""
        if not (context := await self._client.wait_context(wait)):
            return {}
        message, said = cut(context.message, CONTEXT_CHARS), cut(context.said, CONTEXT_CHARS)
        corrections = [cut(each, CONTEXT_CHARS) for each in context.corrections]
        return {"message": message, "corrections": corrections, "said": said, "path": context.path}

    async def _verdict(self, request: web.Request) -> web.Response:
        verdict = await self._client.verdict(request.query.get("id", ""))
        return as_json(shown_verdict(verdict or Verdict(False, withdrawn=True)))

    async def _pending(self, request: web.Request) -> web.Response:
        pending = await self._client.session(request.query.get("team", ""), request.query.get("session", "")).pending()
        verdicts = {wait_id: shown_verdict(verdict) for wait_id, verdict in pending.verdicts.items()}
        return as_json(asdict(pending) | {"verdicts": verdicts})

    async def _decide(self, request: web.Request) -> web.Response:
        decision = await read_body(request, Decision)
        if decision.approved:
            arguments = None if decision.arguments is None else _parsed(decision.arguments)
            await self._client.approve(
                decision.approval_id, by=decision.by, arguments=arguments, reason=decision.reason
            )
            return as_json(shown_verdict(Verdict(True, decision.reason, by=decision.by, arguments=arguments)))
        await self._client.deny(decision.approval_id, decision.reason, by=decision.by)
        return as_json(shown_verdict(Verdict(False, decision.reason, by=decision.by)))

    async def _answer(self, request: web.Request) -> web.Response:
        answer = await read_body(request, Answer)
        await self._client.answer(answer.question_id, answer.text)
        return as_json(shown_verdict(Verdict(True, answer=answer.text)))

    async def _signal(self, request: web.Request) -> web.Response:
        signal = await read_body(request, Signal)
        try:
            value = msgspec.json.decode(signal.value.strip() or "null")
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f'The value must be JSON, such as 12 or "text": {error}. Nothing was sent.') from None
        key = f"page {signal.wait_id} {digest(signal.value)}"  # The same value again, after a lost reply, counts once.
        await self._client.task(signal.task_id).send(signal.name, value, key=key)
        return as_json({})


def _parsed(arguments: str) -> Json:
    try:
        return msgspec.json.decode(arguments, type=Json)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The arguments must be a JSON object: {error}. Nothing was decided.") from None
