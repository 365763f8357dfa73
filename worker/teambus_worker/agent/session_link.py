"""A turn's dealings with its session while it is open: reading its past, submitting tasks, and a workflow's calls."""

import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio

from teambus_protocol.bus.connection import NoReply
from teambus_protocol.bus.jetstream import Conflict
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import StepEnded
from teambus_protocol.schema.errors import InvalidInput, StoreFull, TeamUnavailable
from teambus_protocol.schema.limits import check_id
from teambus_protocol.schema.messages import Excerpt, Message, ToolMessage
from teambus_protocol.schema.turns import Report, Suspended, TaskReply, TaskRequest, Turn
from teambus_protocol.schema.values import message_text
from teambus_protocol.storage.content import pack_sealed
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.journal import Journal
from teambus_protocol.storage.session_log import SessionLog
from teambus_worker.agent.past import Past

SendReport = Callable[[Report, Turn], Awaitable[bool]]
_REFUSALS: dict[str, type[Exception]] = {each.__name__: each for each in (TeamUnavailable, StoreFull)}


class SessionLink:
    def __init__(self, journal: Journal, turn: Turn, history: HistoryReader, send: SendReport) -> None:
        self._journal = journal
        self._store = journal.store
        self._key = journal.key
        self._turn = turn
        self._history = history
        self._send = send
        self._read_up_to = turn.seq

    def past_of(self, history: Sequence[Message]) -> Past | None:
        return Past(self._history, self._key, self._turn.earlier, history) if self._turn.earlier else None

    async def read_results(self, excerpts: Sequence[Excerpt]) -> list[ToolMessage]:
        messages = await self._history.read(self._key, excerpts)
        return [message for message in messages if isinstance(message, ToolMessage)]

    async def new_results(self) -> list[ToolMessage]:
        """Returns how the thread's calls have ended since the turn was sent, or since this was last asked."""
        results = []
        async for seq, entry in SessionLog(self._store, self._key).read(self._read_up_to):
            self._read_up_to = seq
            for change in entry.changes:
                if isinstance(change, StepEnded) and self._is_for_this_thread(change):
                    results.append(change.result)
        return results

    async def submit(
        self, task_id: str, message: Any, team: str | None, session_id: str | None, start_at: float | None
    ) -> None:
        """Returns once a coordinator has stored the task. Raises its refusal."""
        store, turn = self._store, self._turn
        request = TaskRequest(
            key=self._key,
            turn=turn.number,
            seq=turn.seq,
            task_id=task_id,
            team=turn.team if team is None else check_id("team's name", team),
            session_id=turn.session_id if session_id is None else check_id("session id", session_id),
            message=message_text(message),
            value_type="" if isinstance(message, str) else type(message).__name__,
            start_at=start_at,
        )
        data = await pack_sealed(store, request, self._key, turn.record)
        for attempt in itertools.count():
            try:
                answer = await store.bus.request(store.names.task_requests(turn.team), data, store.bus.settings.lease)
                break
            except NoReply:
                if await self._journal.is_fenced():  # If the store has lost the task, no coordinator ever answers.
                    raise Conflict from None
                if time.time() > turn.deadline:
                    raise TeamUnavailable(f"No coordinator of {turn.team!r} has answered in the task's time.") from None
                await anyio.sleep(min(0.02 * 2 ** min(attempt, 6), 1))
        if (reply := codec.decode(answer, TaskReply)).error:
            raise _REFUSALS.get(reply.error_type, InvalidInput)(reply.error)

    async def open_calls(self, calls: Suspended) -> bool:
        """Has a coordinator open and withdraw these calls while the turn goes on. Returns whether one has."""
        turn = self._turn
        report = Report(
            key=self._key,
            number=turn.number,
            seq=turn.seq,
            deadline=turn.deadline,
            outcome=calls,
            cut_off=(),
            turn_goes_on=True,
        )
        return await self._send(report, turn)

    def _is_for_this_thread(self, change: StepEnded) -> bool:
        """A cancel is not: it comes after this turn has been closed, and is for the next."""
        is_ours = (change.task_id, change.thread) == (self._turn.task_id, self._turn.thread)
        return is_ours and change.result.kind != "cancel"
