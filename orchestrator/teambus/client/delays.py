"""Why a task stands still, in words for its client."""

import functools
import time

from teambus.cached_read import CachedRead
from teambus.client.view import WaitView
from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import MAKE_ROOM, Store
from teambus_protocol.bus.presence import WorkerInfo
from teambus_protocol.bus.sizes import room_to_start
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import OpenTurn, TaskHeld
from teambus_protocol.schema.limits import LATEST_TIME
from teambus_protocol.schema.text import one_line

BEHIND_OTHERS = "an earlier task of its session"

Delay = tuple[str | None, str]
"""The agent concerned, if any, and words that follow "Waiting for"."""


class Delays:
    """Thousands of a client's tasks may wait at once, so they share what is asked of the bus."""

    def __init__(self, store: Store) -> None:
        self._workers = CachedRead(functools.partial(presence.workers, store.bus))
        self._room = CachedRead(functools.partial(room_to_start, store))
        self._format = functools.cache(lambda team: CachedRead(lambda: presence.coordinators_format(store.bus, team)))

    async def find(
        self,
        team: str,
        turns: list[OpenTurn],
        waits: list[WaitView],
        held: TaskHeld | None,
        queued: bool,
        start_at: float | None = None,
    ) -> Delay | None:
        """Returns what holds a task up, or None if it is simply with an agent that is at work."""
        if (format := await self._format(team).get()) is None:
            return None, f"a coordinator of {team}. Start one with `teambus up APP`"
        if format < codec.VERSION:
            return None, f"a coordinator of {team} that can read it. The one that is up is of an older teambus"
        if start_at:
            return None, f"its start, at {_local_time(start_at)}"
        workers = await self._workers.get()
        for turn in turns:
            if not (serving := [worker for worker in workers if turn.queue in worker.queues]):
                return turn.agent_name, f"{turn.agent_name}, which no worker serves. Start one with `teambus worker`"
            if trouble := _model_trouble(serving):
                return turn.agent_name, trouble
        if waits:
            return _about(min(waits, key=lambda wait: wait.kind == "sleep"))
        if held and await self._room.get() <= 0:
            return None, f"room in the bus's store, which is nearly full. {MAKE_ROOM}"
        if held:
            where = f"at {held.agent_name}" if held.agent_name else f"in {team}"
            overload = f"room {where}, which is overloaded and holds this task back until others have finished"
            cause = _model_trouble([worker for worker in workers if team in worker.teams]) or overload
            return None, f"{cause}. Its deadline does not run meanwhile"
        return (None, BEHIND_OTHERS) if queued else None


def describe_wait(wait: WaitView) -> str:
    """Returns words that follow "Waiting for". They hold none of the task's own text, so anyone may be shown them."""
    if wait.approval:
        return f"approval of {wait.approval.tool}: `teambus approve {wait.id}`, or `deny`"
    if wait.question:
        return f"an answer to a question: `teambus answer {wait.id} TEXT`"
    if wait.kind == "signal":
        return f"the signal {wait.step!r}: `teambus send ID NAME JSON`"
    return f"the end of {repr(wait.step) if wait.step else 'a timer'}, at {_local_time(wait.until or 0)}"


def _local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(min(at, LATEST_TIME)))


def _about(wait: WaitView) -> Delay:
    if question := wait.question:
        return question.agent_name, f"an answer to {one_line(question.text, 200)!r}: `teambus answer {wait.id} TEXT`"
    return wait.approval.agent_name if wait.approval else None, describe_wait(wait)


def _model_trouble(workers: list[WorkerInfo]) -> str | None:
    for worker in workers:
        if worker.models and all(model.state == "down" for model in worker.models):
            return f"the model {worker.models[0].id!r}, which is down ({worker.models[0].cause})"
        if limited := next((model for model in worker.models if model.state == "rate_limited"), None):
            return f"the model {limited.id!r}, which is at its rate limit"
    return None
