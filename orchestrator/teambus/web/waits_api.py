"""The page's routes for what waits: approvals and questions, and commands that no coordinator has taken yet."""

import functools

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Struct
from msgspec.structs import asdict

from teambus import Client
from teambus.cached_read import CachedRead
from teambus.gateways.exact import exact_text
from teambus.web.bodies import as_json, read_body
from teambus_protocol.schema.calls import Approval, Question, Verdict
from teambus_protocol.schema.errors import InvalidInput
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


class WaitsApi:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.approvals, self.questions = CachedRead(client.approvals), CachedRead(client.questions)
        self._contexts: dict[str, Json] = {}
        """By wait. What led up to one never changes."""

    def routes(self) -> list[web.RouteDef]:
        reads: dict[str, Handler] = {
            "approvals": functools.partial(self._listed, self.approvals),
            "questions": functools.partial(self._listed, self.questions),
            "verdict": self._verdict,
            "session/pending": self._pending,
        }
        gets = [web.get(f"/api/{path}", handler, allow_head=False) for path, handler in reads.items()]
        return [*gets, web.post("/api/decide", self._decide), web.post("/api/answer", self._answer)]

    async def _listed(
        self, found: CachedRead[list[Approval]] | CachedRead[list[Question]], _: web.Request
    ) -> web.Response:
        waiting = await found.get()
        rows = []
        for wait in waiting[:SHOWN]:
            given = await self._client.session(wait.team, wait.session_id).pending_verdict(wait.id)
            rows.append(asdict(wait) | await self._context(wait) | {"verdict": given and _shown(given)})
        return as_json({"rows": rows, "total": len(waiting)})

    async def _context(self, wait: Approval | Question) -> Json:
        """Returns what a person needs in order to decide: the user's message, and what the model said with its call."""
        if wait.id not in self._contexts:
            shown: Json = {"arguments_text": exact_text(wait.arguments)} if isinstance(wait, Approval) else {}
            if context := await self._client.wait_context(wait):
                shown["message"] = cut(context.message, CONTEXT_CHARS)
                shown["said"] = cut(context.said, CONTEXT_CHARS)
                shown["path"] = context.path
            self._contexts = dict([*self._contexts.items()][-4 * SHOWN :]) | {wait.id: shown}
        return self._contexts[wait.id]

    async def _verdict(self, request: web.Request) -> web.Response:
        verdict = await self._client.verdict(request.query.get("id", ""))
        return as_json(_shown(verdict or Verdict(False, withdrawn=True)))

    async def _pending(self, request: web.Request) -> web.Response:
        pending = await self._client.session(request.query.get("team", ""), request.query.get("session", "")).pending()
        verdicts = {wait_id: _shown(verdict) for wait_id, verdict in pending.verdicts.items()}
        return as_json(asdict(pending) | {"verdicts": verdicts})

    async def _decide(self, request: web.Request) -> web.Response:
        decision = await read_body(request, Decision)
        if decision.approved:
            arguments = None if decision.arguments is None else _parsed(decision.arguments)
            await self._client.approve(decision.approval_id, by=decision.by, arguments=arguments)
            return as_json(_shown(Verdict(True, by=decision.by, arguments=arguments)))
        await self._client.deny(decision.approval_id, decision.reason, by=decision.by)
        return as_json(_shown(Verdict(False, decision.reason, by=decision.by)))

    async def _answer(self, request: web.Request) -> web.Response:
        answer = await read_body(request, Answer)
        await self._client.answer(answer.question_id, answer.text)
        return as_json(_shown(Verdict(True, answer=answer.text)))


def _parsed(arguments: str) -> Json:
    try:
        return msgspec.json.decode(arguments, type=Json)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The arguments must be a JSON object: {error}. Nothing was decided.") from None


def _shown(verdict: Verdict) -> Json:
    shown = {name: getattr(verdict, name) for name in ("approved", "reason", "expired", "by", "answer", "withdrawn")}
    return shown if verdict.arguments is None else shown | {"arguments_text": exact_text(verdict.arguments)}
