"""The functions that a worker keeps between their turns, so that it need not run them again from their start."""

from typing import NamedTuple

from teambus_protocol.schema.messages import Excerpt, ToolMessage
from teambus_protocol.schema.steps import WorkflowStep
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.workflow.execution import Execution

MOST_KEPT = 100
"""Each has an event loop, and so two open files."""
MOST_CHARS_KEPT = 16 * 1024 * 1024
"""Of their histories together. The latest is kept however large it is."""


class Kept(NamedTuple):
    execution: Execution
    results: tuple[Excerpt, ...]
    """The history that its last turn was given."""
    added: list[ToolMessage]
    """What that turn added."""


class WaitingFunctions:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, str, int], Kept] = {}
        """The one that has waited longest comes first."""

    async def take(self, active: ActiveTurn) -> Execution:
        """Returns the turn's function with its whole history: the one that was kept if that fits, or a new one."""
        results = active.turn.results
        kept = self._kept.pop(_key_of(active), None)
        try:
            if kept and results[: len(kept.results)] == kept.results:
                since = await active.session.read_results(results[len(kept.results) :])
                # A cancel may come before items that the function has seen already.
                if since[: len(kept.added)] == kept.added and all(item.kind != "cancel" for item in since):
                    execution, unseen, kept = kept.execution, since[len(kept.added) :], None
                    return _brought_up_to_date(execution, active, unseen)
        finally:
            if kept:
                kept.execution.loop.drop()
        whole = await active.session.read_results(results)
        return _brought_up_to_date(Execution(), active, whole)

    def keep(self, active: ActiveTurn, execution: Execution) -> None:
        execution.active = None
        if earlier := self._kept.pop(_key_of(active), None):
            earlier.execution.loop.drop()
        self._kept[_key_of(active)] = Kept(execution, active.turn.results, _added_in(active))
        size = sum(kept.execution.history.size for kept in self._kept.values())
        while len(self._kept) > MOST_KEPT or (size > MOST_CHARS_KEPT and len(self._kept) > 1):
            oldest = self._kept.pop(next(iter(self._kept))).execution
            size -= oldest.history.size
            oldest.loop.drop()

    def close(self) -> None:
        """Drops them all."""
        while self._kept:
            self._kept.popitem()[1].execution.loop.drop()


def _key_of(active: ActiveTurn) -> tuple[str, str, int]:
    return active.turn.session_key, active.turn.task_id, active.turn.thread


def _added_in(active: ActiveTurn) -> list[ToolMessage]:
    return [step.message for step in active.steps if isinstance(step, WorkflowStep)]


def _brought_up_to_date(execution: Execution, active: ActiveTurn, unseen: list[ToolMessage]) -> Execution:
    execution.attach(active)
    for message in (*unseen, *_added_in(active)):
        execution.add(message)
    return execution
