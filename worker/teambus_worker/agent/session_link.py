"""A turn's dealings with its session while it is still open: reading its past, and a workflow's calls."""

from collections.abc import Awaitable, Callable, Sequence

from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.changes import StepEnded
from teambus_protocol.schema.messages import Excerpt, Message, ToolMessage
from teambus_protocol.schema.turns import Report, Suspended, Turn
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.session_log import SessionLog
from teambus_worker.agent.past import Past

SendReport = Callable[[Report, Turn], Awaitable[bool]]


class SessionLink:
    def __init__(self, store: Store, key: str, turn: Turn, history: HistoryReader, send: SendReport) -> None:
        self._store = store
        self._key = key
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
