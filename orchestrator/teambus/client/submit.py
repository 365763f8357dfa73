"""Submitting a task: claim its id, then put it in its session's inbox."""

import contextlib
import time
from collections.abc import AsyncGenerator, Iterable, Mapping
from datetime import datetime
from typing import Any, TypedDict, get_args

import anyio

from teambus.client.access import owner_of
from teambus.client.follow import follow
from teambus.client.handle import TaskHandle
from teambus.client.link import Link
from teambus.client.task_follower import TaskFollower
from teambus_protocol.bus.jetstream import MAKE_ROOM
from teambus_protocol.schema.attachments import Attachable, check_attachments, mention
from teambus_protocol.schema.commands import Cancel, Submit, TaskRecord
from teambus_protocol.schema.errors import InvalidInput, NotFound, StoreFull, TaskConflict, TeambusError
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import new_id, session_key
from teambus_protocol.schema.limits import check_id, check_json, check_labels, check_start_at, check_user
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.nesting import in_a_turn, report_progress
from teambus_protocol.schema.options import PRIORITIES, Priority, TaskOptions, WhenBusy
from teambus_protocol.schema.users import may_use, not_their_session
from teambus_protocol.schema.values import message_text
from teambus_protocol.storage.inbox import claim, message_digest
from teambus_protocol.storage.sealing import new_sealing_key
from teambus_protocol.telemetry.tracing import callers_trace

SECONDS_TO_CANCEL = 5


class ModelParams(TypedDict, total=False):
    """What a task may set for each model call of every agent."""

    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    seed: int | None
    logit_bias: Mapping[Any, float] | None
    frequency_penalty: float | None
    presence_penalty: float | None
    repeat_penalty: float | None
    repetition_penalty: float | None
    max_tokens: int | None
    max_completion_tokens: int | None
    stop: str | list[str] | None
    reasoning_effort: str | None
    verbosity: str | None
    parallel_tool_calls: bool | None
    tool_choice: str | Json | None
    service_tier: str | None
    user: str | None


class SubmitOptions(ModelParams, total=False):
    """The keywords of `submit`, `run`, `stream` and `print_response`."""

    session_id: str | None
    """By default a new session."""
    task_id: str | None
    """Submitted twice under one id, it is one task."""
    user_id: str | None
    """Whose task it is. By default the session's owner's."""
    context: Json | None
    priority: Priority
    when_busy: WhenBusy
    """With "steer", the message joins the session's running task. By default it waits for that to end."""
    labels: Mapping[str, str] | None
    attachments: Iterable[Attachable]
    start_at: datetime | float | None
    """A time with its zone, or Unix seconds. Until then the task is `scheduled`, and holds up nothing."""


_TASK_OPTIONS = SubmitOptions.__optional_keys__ - ModelParams.__optional_keys__


class Submission:
    """A task that is ready to be stored.

    Making one checks all that can be checked without the bus, and reads what it needs of the caller's context.
    """

    def __init__(self, team: str, message: Any, options: SubmitOptions) -> None:
        self.team = check_id("team's name", team)
        self.params = _checked_params(options)
        self.attachments = check_attachments(options.get("attachments") or ())
        only_files = self.attachments and isinstance(message, str) and not message.strip()
        self.message = message_text(mention(self.attachments) if only_files else message)
        self._message_type = None if isinstance(message, str) else type(message).__name__
        labels = options.get("labels")
        self.labels = {} if labels is None else check_labels(labels)
        session_id = options.get("session_id")
        self.session_id = None if session_id is None else check_id("session id", session_id)
        task_id = options.get("task_id")
        self.task_id = new_id() if task_id is None else check_id("task id", task_id)
        self.user_id = check_user(options.get("user_id"))
        context = options.get("context")
        self.context = {} if context is None else check_json("context", context)
        self.priority = options.get("priority", "normal")
        if self.priority not in PRIORITIES:
            raise InvalidInput(f'The priority must be "normal" or "low", not {self.priority!r}.')
        self.when_busy = options.get("when_busy", "queue")
        if self.when_busy not in get_args(WhenBusy):
            raise InvalidInput(f'when_busy must be "queue" or "steer", not {self.when_busy!r}.')
        self.start_at = check_start_at(options.get("start_at"))
        self.nested = in_a_turn.get() and self.start_at is None
        self._ends_with_its_caller = self.nested and task_id is None and self.when_busy == "queue"
        """A tool that is cancelled or times out takes the task with it, unless it can come back for it by its id."""
        self.trace = callers_trace()
        self._report = report_progress.get()

    async def store(self, link: Link) -> TaskHandle:
        """If the message steers and a coordinator is up, no further call of the task begins once this returns."""
        handle, new = await self._claim(link)
        await self._enqueue(link, handle, new, waits_for_halt=self.when_busy == "steer")
        return handle

    async def events(self, link: Link, *, detailed: bool, timeout: float | None) -> AsyncGenerator[Event, None]:
        """Stores the task, and yields its events.

        It listens before the task can start, so that none of its text is missed and its log need not be read.
        """
        handle, new = await self._claim(link)
        seq, record = await handle._record()
        async with follow(await link.store(), record.key, seq, detailed=detailed) as feed:
            feed.behind = not new
            await self._enqueue(link, handle, new)
            follower = TaskFollower(link, seq, record, feed, detailed=detailed, timeout=timeout, report=self._report)
            try:
                while not follower.view.result:
                    for event in await follower.advance():
                        yield event
            except anyio.get_cancelled_exc_class():
                if self._ends_with_its_caller:
                    with anyio.move_on_after(SECONDS_TO_CANCEL, shield=True), contextlib.suppress(TeambusError):
                        await link.enqueue(self.team, record.session_id, Cancel(self.task_id, seq))
                raise

    async def _claim(self, link: Link) -> tuple[TaskHandle, bool]:
        """Stores the task's record, and returns its handle and whether the id was free.

        A second submission adopts the first one's record.
        """
        team = (await link.roster(self.team)).defined
        if self._message_type and not team.is_workflow:
            raise InvalidInput(f"The message must be text, not {self._message_type}. Only a workflow takes a value.")
        is_private = team.policy.rewrites_input
        size = len(self.message) + sum(attachment.size for attachment in self.attachments)
        if not await link.has_room_for(size) and not await self._was_accepted(link):
            raise StoreFull(f"The bus's store is full, so this was not accepted. {MAKE_ROOM}, then try again.")
        store = await link.store()
        user_id = link.acting_for(self.user_id)
        if self.session_id and user_id is not None:  # The coordinator decides, but a mistake is best told at once.
            owner = await owner_of(store, session_key(self.team, self.session_id))
            if not may_use(owner, user_id):
                raise InvalidInput(not_their_session(self.session_id))
        known_by = message_digest(self.message, self.attachments, is_private=is_private)
        where = self.task_id, self.team, self.session_id or new_id()
        record = TaskRecord(*where, known_by, time.time(), new_sealing_key(), user_id, self.start_at)
        seq, first, is_new = await claim(store, record)
        if first is None:
            raise TaskConflict(f"The task id {self.task_id!r} was that of a trigger's task. Choose another id.")
        if is_new:
            return TaskHandle(link, self.task_id, (seq, record)), True
        for what, same in (
            ("user", user_id in (None, first.user_id)),
            ("message", message_digest(self.message, self.attachments).startswith(first.digest)),
            ("team", first.team == self.team),
            ("session", self.session_id in (None, first.session_id)),
        ):
            if not same:
                raise TaskConflict(f"The task id {self.task_id!r} is in use for a different {what}. Choose another id.")
        return TaskHandle(link, self.task_id), False

    async def _was_accepted(self, link: Link) -> bool:
        """Returns whether the log has the task. To submit it again then stores nothing, and so needs no room."""
        try:
            return bool((await TaskHandle(link, self.task_id)._view()).accepted)
        except NotFound:
            return False

    async def _enqueue(self, link: Link, handle: TaskHandle, new: bool, *, waits_for_halt: bool = False) -> None:
        """Puts the task in its session's inbox, unless the log has it.

        An earlier submitter may have died before this step. If it did not, the coordinator ignores the copy.
        """
        if new or not (await handle._view()).accepted:
            seq, record = await handle._record()
            options = TaskOptions(
                user_id=link.acting_for(self.user_id),
                context=self.context,
                labels=self.labels,
                params=self.params,
                priority=self.priority,
                when_busy=self.when_busy,
                nested=self.nested,
                trace=self.trace,
                start_at=self.start_at,
            )
            submit = Submit(self.task_id, seq, self.message, options, attachments=self.attachments, at=record.at)
            if waits_for_halt:
                await link.command(self.team, record.session_id, submit, can_wait=True)
            else:
                await link.enqueue(self.team, record.session_id, submit)


def _checked_params(options: SubmitOptions) -> Json:
    """Returns the model parameters among the keywords. Raises `TypeError` for a keyword that means nothing."""
    params = {name: value for name, value in options.items() if name not in _TASK_OPTIONS}
    for name in params:
        if name not in ModelParams.__optional_keys__:
            from difflib import get_close_matches

            known = sorted(SubmitOptions.__optional_keys__)
            close = get_close_matches(name, known, n=1, cutoff=0.7)
            hint = f"Did you mean {close[0]!r}?" if close else f"The keywords are {', '.join(known)}."
            raise TypeError(
                f"{name!r} is not an argument or a model parameter. {hint} "
                "A server's own fields go in OpenAIChat(extra_body=...)."
            )
    return check_json("model parameters", params) if params else {}
