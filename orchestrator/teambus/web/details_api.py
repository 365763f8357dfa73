"""The page's routes for what it fetches only when it is looked at: Markdown, model calls and attachments."""

from collections.abc import AsyncIterator

import anyio
from aiohttp import web
from msgspec import Struct

from teambus.client.client import Client
from teambus.client.handle import TaskHandle
from teambus.gateways.exact import exact_text
from teambus.web.bodies import Problem, as_json, read_body, whole_number
from teambus.web.markdown import tree_of
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.errors import NotFound
from teambus_protocol.schema.messages import Message, ToolMessage
from teambus_protocol.schema.steps import messages_of
from teambus_protocol.schema.text import cut
from teambus_protocol.storage.attachments import read_attachment
from teambus_protocol.storage.journal import Journal
from teambus_protocol.storage.session_log import SessionLog

MARKDOWN_CHARS = 101_000
"""The page cuts a text a little before this."""


class Texts(Struct, frozen=True):
    texts: list[str]


class DetailsApi:
    def __init__(self, client: Client) -> None:
        self._client, self._link = client, client._link

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/markdown", self._markdown),
            web.get("/api/task/call", self._model_call, allow_head=False),
            web.get("/api/task/attachment", self._attachment, allow_head=False),
        ]

    async def _markdown(self, request: web.Request) -> web.Response:
        texts = (await read_body(request, Texts)).texts
        return as_json([await anyio.to_thread.run_sync(tree_of, cut(text, MARKDOWN_CHARS)) for text in texts])

    async def _model_call(self, request: web.Request) -> web.Response:
        """Without `number`, the call that failed."""
        handle, number = self._client.task(request.query.get("id", "")), whole_number(request, "number")
        await self._check_unguarded(handle)
        turn = whole_number(request, "turn")
        calls = [call for call in await handle.inspect() if (call.error if number is None else call.turn == turn)]
        if not (found := calls[-1:] if number is None else calls[number : number + 1]):
            raise NotFound("The task has no such model call.")
        row = found[0].to_dict()
        for message in filter(None, [*row["request"]["messages"], row["reply"]]):
            for call in message.get("calls", ()):
                call["arguments"] = exact_text(call["arguments"])
        return as_json(row)

    async def _attachment(self, request: web.Request) -> web.Response:
        """It is never served under its own type, so a browser cannot be made to run it."""
        handle, call_id = self._client.task(request.query.get("id", "")), request.query.get("call")
        if call_id:
            await self._check_unguarded(handle)
        async for message in self._messages(handle):
            if (message.call_id if isinstance(message, ToolMessage) else None) == call_id:
                for attachment in message.attachments[whole_number(request, "index") or 0 :]:
                    data = (await read_attachment(await self._link.store(), attachment)).data
                    headers = {"Content-Disposition": "attachment"}
                    return web.Response(body=data, content_type="application/octet-stream", headers=headers)
        raise NotFound("The task has no such attachment.")

    async def _messages(self, handle: TaskHandle) -> AsyncIterator[Message]:
        """The task's request, and then its steps."""
        store, (seq, record), tracker = await self._link.store(), await handle._record(), await handle._tracked()
        if tracker.accepted:
            yield tracker.accepted.request
        for number in tracker.turns:
            await (journal := Journal(store, record.key, number)).read()
            for message in messages_of(journal.steps):
                yield message
        async for _, entry in SessionLog(store, record.key).read(seq):
            for change in entry.changes:
                if isinstance(change, c.TurnEnded) and change.task_id == handle.task_id:
                    for message in messages_of(change.steps):
                        yield message

    async def _check_unguarded(self, handle: TaskHandle) -> None:
        if (await handle._tracked()).guarded:
            raise Problem(403, "withheld", "The team's output policy withholds this. `teambus inspect` shows it.")
