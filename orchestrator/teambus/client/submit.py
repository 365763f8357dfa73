"""Submitting a task: claim its id, then put it in its session's inbox."""

import contextlib
import hashlib
import time
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any

from teambus.client.feed import Feed
from teambus.client.handle import TaskHandle
from teambus.client.link import Link
from teambus_protocol.bus.jetstream import MAKE_ROOM, Conflict
from teambus_protocol.schema import codec
from teambus_protocol.schema.attachments import Attachable, check_attachments, mention
from teambus_protocol.schema.commands import PREVIEW_CHARS, Submit, TaskRecord
from teambus_protocol.schema.errors import InvalidInput, NotFound, StoreFull, TaskConflict
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import digest, new_id
from teambus_protocol.schema.limits import check_id, check_json, check_labels, check_message
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.nesting import in_a_turn
from teambus_protocol.schema.options import PRIORITIES, Priority, TaskOptions
from teambus_protocol.telemetry.tracing import callers_trace

PRIVATE_DIGEST_CHARS = 4
"""For a message that a policy will rewrite. From a longer digest, trying every card number would find the right one."""


class Submission:
    """Making one checks all that can be checked without the bus."""

    def __init__(
        self,
        team: str,
        message: str,
        session_id: str | None = None,
        task_id: str | None = None,
        context: Json | None = None,
        priority: Priority = "normal",
        labels: Mapping[str, str] | None = None,
        attachments: Iterable[Attachable] = (),
        params: dict[str, Any] | None = None,
    ) -> None:
        self.team = check_id("team's name", team)
        self.attachments = check_attachments(attachments or ())
        only_files = self.attachments and isinstance(message, str) and not message.strip()
        self.message = check_message(mention(self.attachments) if only_files else message)
        self.labels = {} if labels is None else check_labels(labels)
        self.session_id = None if session_id is None else check_id("session id", session_id)
        self.task_id = new_id() if task_id is None else check_id("task id", task_id)
        self.context = {} if context is None else check_json("context", context)
        if priority not in PRIORITIES:
            raise InvalidInput(f'The priority must be "normal" or "low", not {priority!r}.')
        self.priority, self.nested = priority, in_a_turn.get()
        self.trace = callers_trace()
        if params:
            from teambus_worker.models.params import check_params

            check_params(params)
        self.params = check_json("model parameters", params) if params else {}

    async def store(self, link: Link) -> TaskHandle:
        handle, new = await self._claim(link)
        await self._enqueue(link, handle, new)
        return handle

    async def follow(self, link: Link, *, detailed: bool, timeout: float | None) -> AsyncGenerator[Event, None]:
        """Listens before the task can start, so that none of its text is missed and its log need not be read."""
        handle, new = await self._claim(link)
        seq, record = await handle._record()
        async with Feed(await link.store(), record.key, seq, detailed=detailed).listening() as feed:
            feed.behind = not new
            await self._enqueue(link, handle, new)
            async with contextlib.aclosing(handle._follow(feed, detailed=detailed, timeout=timeout)) as events:
                async for event in events:
                    yield event

    async def _claim(self, link: Link) -> tuple[TaskHandle, bool]:
        """The task's handle, and whether the id was free. A second submission adopts the first one's record."""
        is_private = (await link.roster(self.team)).defined.policy.rewrites_input
        size = len(self.message) + sum(attachment.size for attachment in self.attachments)
        if not await link.has_room_for(size) and not await self._was_accepted(link):
            raise StoreFull(f"The bus's store is full, so this was not accepted. {MAKE_ROOM}, then try again.")
        names = (store := await link.store()).names
        files = (hashlib.sha256(attachment.data).hexdigest() for attachment in self.attachments)
        whole, preview = digest(self.message, *files, length=16), "" if is_private else self.message[:PREVIEW_CHARS]
        known_by = whole[:PRIVATE_DIGEST_CHARS] if is_private else whole
        record = TaskRecord(self.task_id, self.team, self.session_id or new_id(), known_by, preview, time.time())
        try:
            seq = await store.append_after(names.sessions, names.task(self.task_id), codec.encode(record), 0)
        except Conflict:
            handle = TaskHandle(link, self.task_id)
        else:
            return TaskHandle(link, self.task_id, (seq, record)), True
        _, first = await handle._record()
        for what, same in (
            ("message", whole.startswith(first.digest)),
            ("team", first.team == self.team),
            ("session", self.session_id in (None, first.session_id)),
        ):
            if not same:
                raise TaskConflict(f"The task id {self.task_id!r} is in use for a different {what}. Choose another id.")
        return handle, False

    async def _was_accepted(self, link: Link) -> bool:
        """To submit a task again stores nothing, and is the way to go on waiting for it."""
        try:
            return bool((await TaskHandle(link, self.task_id)._tracked()).accepted)
        except NotFound:
            return False

    async def _enqueue(self, link: Link, handle: TaskHandle, new: bool) -> None:
        """An earlier submitter may have died before this step. If it did not, the coordinator ignores the copy."""
        if new or not (await handle._tracked()).accepted:
            seq, record = await handle._record()
            options = TaskOptions(
                context=self.context,
                labels=self.labels,
                params=self.params,
                priority=self.priority,
                nested=self.nested,
                trace=self.trace,
            )
            submit = Submit(self.task_id, seq, self.message, options, attachments=self.attachments, at=record.at)
            await link.enqueue(self.team, record.session_id, submit)
