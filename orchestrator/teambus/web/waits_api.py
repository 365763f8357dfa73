"""The page's routes for what waits: approvals and questions, and commands that no coordinator has taken yet."""

import functools

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Struct
from msgspec.structs import asdict

from teambus.client import waits
from teambus.client.client import Client
from teambus.client.pending import commands_in_inbox
from teambus.client.shared import Shared
from teambus.coordinator.replay import load
from teambus.core.state import ROOT, teams_around
from teambus.gateways.exact import exact_text
from teambus.web.bodies import as_json, read_body
from teambus_protocol.schema.calls import Approval, Question, Verdict
from teambus_protocol.schema.commands import Cancel, Decide, Submit
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import AttachmentInfo
from teambus_protocol.schema.ids import session_key
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.text import cut

SHOWN = 100
CONTEXT_CHARS = 2000
_UNREWRITTEN = "(Your message is stored. It will show here once the team's policy has seen it.)"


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
        self._client, self._link = client, client._link
        self.approvals, self.questions = Shared(client.approvals), Shared(client.questions)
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

    async def _listed(self, found: Shared[list[Approval]] | Shared[list[Question]], _: web.Request) -> web.Response:
        store, waiting, rows = await self._link.store(), await found.get(), []
        for wait in waiting[:SHOWN]:
            commands = commands_in_inbox(store, session_key(wait.team, wait.session_id))
            given = [
                each.verdict async for _, each in commands if isinstance(each, Decide) and each.approval_id == wait.id
            ]
            rows.append(asdict(wait) | await self._context(wait) | {"verdict": _shown(given[0]) if given else None})
        return as_json({"rows": rows, "total": len(waiting)})

    async def _context(self, wait: Approval | Question) -> Json:
        """What a person needs in order to decide: the user's message, and what the model said with its call."""
        if wait.id not in self._contexts:
            context: Json = {"arguments_text": exact_text(wait.arguments)} if isinstance(wait, Approval) else {}
            task = (await load(await self._link.store(), session_key(wait.team, wait.session_id))).state.task
            for at, thread in task.threads.items() if task else ():
                if task and any(each.id == wait.id for each in thread.waits()):
                    said = "" if task.guarded or thread.has_step_under_way() else thread.messages[-1].content
                    message = task.threads[ROOT].messages[0].content
                    context |= {"message": cut(message, CONTEXT_CHARS), "said": cut(said, CONTEXT_CHARS)}
                    context["path"] = teams_around(task.threads, at)
            self._contexts = dict([*self._contexts.items()][-4 * SHOWN :]) | {wait.id: context}
        return self._contexts[wait.id]

    async def _verdict(self, request: web.Request) -> web.Response:
        verdict = await waits.verdict_of(await self._link.store(), request.query.get("id", ""))
        return as_json(_shown(verdict or Verdict(False, withdrawn=True)))

    async def _pending(self, request: web.Request) -> web.Response:
        """What the session's events do not tell: its stored commands, and why its next task stands still."""
        team, store = request.query.get("team", ""), await self._link.store()
        key = session_key(team, request.query.get("session", ""))
        is_private = (await self._link.roster(team)).defined.policy.rewrites_input
        commands = [command async for command in commands_in_inbox(store, key)]
        state = (replay := await load(store, key)).state
        pending: Json = {"tasks": [], "verdicts": {}, "cancels": []}
        for action in (action for seq, action in commands if seq > replay.admitted):
            match action:
                case Submit(task_id, message=message):
                    files = [AttachmentInfo(each.name, each.media_type, each.size) for each in action.attachments]
                    shown = {"content": _UNREWRITTEN if is_private else message, "attachments": files}
                    pending["tasks"].append({"task_id": task_id, "submitted_at": action.at, **shown})
                case Decide(wait_id, verdict):
                    hidden = {"answer": _UNREWRITTEN} if is_private and verdict.answer else {}
                    pending["verdicts"].setdefault(wait_id, _shown(verdict) | hidden)
                case Cancel(task_id):
                    pending["cancels"].append(task_id or (state.task and state.task.id))
        delay = await (await self._link.delays()).find(team, [*state.turns().values()], [], state.held, False)
        return as_json(pending | {"delay": delay and delay[1]})

    async def _decide(self, request: web.Request) -> web.Response:
        decision = await read_body(request, Decision)
        if decision.approved:
            verdict = waits.approval(decision.by, None if decision.arguments is None else _parsed(decision.arguments))
        else:
            verdict = waits.denial(decision.reason, decision.by)
        await waits.end_wait(self._link, decision.approval_id, verdict)
        return as_json(_shown(verdict))

    async def _answer(self, request: web.Request) -> web.Response:
        answer = await read_body(request, Answer)
        await waits.end_wait(self._link, answer.question_id, verdict := waits.answer(answer.text))
        return as_json(_shown(verdict))


def _parsed(arguments: str) -> Json:
    try:
        return msgspec.json.decode(arguments, type=Json)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The arguments must be a JSON object: {error}. Nothing was decided.") from None


def _shown(verdict: Verdict) -> Json:
    shown = {name: getattr(verdict, name) for name in ("approved", "reason", "expired", "by", "answer", "withdrawn")}
    return shown if verdict.arguments is None else shown | {"arguments_text": exact_text(verdict.arguments)}
