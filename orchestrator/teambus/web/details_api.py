"""The page's routes for what it fetches only when it is looked at: Markdown, model calls and attachments."""

import anyio
from aiohttp import web
from msgspec import Struct

from teambus import Attachment, Client, TaskHandle
from teambus.gateways.exact import exact_text
from teambus.web.bodies import Problem, as_json, read_body, whole_number
from teambus.web.markdown import tree_of
from teambus_protocol.schema.errors import NotFound
from teambus_protocol.schema.text import cut

MARKDOWN_CHARS = 101_000
"""The page cuts a text a little before this."""


class Texts(Struct, frozen=True):
    texts: list[str]


class DetailsApi:
    def __init__(self, client: Client) -> None:
        self._client = client

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/markdown", self._markdown),
            web.get("/api/task/call", self._model_call, allow_head=False),
            web.get("/api/task/attachment", self.attachment, allow_head=False),
            web.get("/api/session/attachment", self._initial_attachment, allow_head=False),
        ]

    async def _markdown(self, request: web.Request) -> web.Response:
        texts = (await read_body(request, Texts)).texts
        return as_json([await anyio.to_thread.run_sync(tree_of, cut(text, MARKDOWN_CHARS)) for text in texts])

    async def _model_call(self, request: web.Request) -> web.Response:
        """Serves one model call of a turn, or without `number` the one that ended the turn by failing."""
        handle, number = self._client.task(request.query.get("id", "")), whole_number(request, "number")
        await self._check_unguarded(handle)
        turn = whole_number(request, "turn")
        calls = [call for call in await handle.inspect() if call.turn == turn]
        if not (found := calls[-1:] if number is None else calls[number : number + 1]):
            raise NotFound("The task has no such model call.")
        row = found[0].to_dict()
        for message in filter(None, [*row["request"]["messages"], row["reply"]]):
            for call in message.get("calls", ()):
                call["arguments"] = exact_text(call["arguments"])
        return as_json(row)

    async def attachment(self, request: web.Request) -> web.Response:
        handle, call_id = self._client.task(request.query.get("id", "")), request.query.get("call")
        if call_id:
            await self._check_unguarded(handle)
        return _as_download(await handle.attachment(whole_number(request, "index") or 0, call_id=call_id))

    async def _initial_attachment(self, request: web.Request) -> web.Response:
        session = self._client.session(request.query.get("team", ""), request.query.get("session", ""))
        return _as_download(await session.initial_attachment(whole_number(request, "index") or 0))

    async def _check_unguarded(self, handle: TaskHandle) -> None:
        if (await handle.view()).guarded:
            raise Problem(403, "withheld", "The team's output policy withholds this. `teambus inspect` shows it.")


def _as_download(file: Attachment) -> web.Response:
    """A file is never served under its own type, so a browser cannot be made to run it."""
    headers = {"Content-Disposition": "attachment"}
    return web.Response(body=file.data, content_type="application/octet-stream", headers=headers)
