"""All that admission needs to know of a session's latest decision. It holds none of a user's words."""

from collections.abc import Iterator

from teambus.core.state import State, Thread
from teambus_protocol.schema.changes import Entry, TaskFinished, TurnEnded
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.options import Priority
from teambus_protocol.schema.steps import ModelStep, ToolStep
from teambus_protocol.schema.users import NO_USER, user_hash


class TurnKind(Wire, frozen=True):
    """Only turns of one kind are compared. An agent's first turn of a task is often unlike its later ones."""

    queue: str
    is_first: bool


class Running(Wire, frozen=True):
    """A task that has open turns. One that only waits takes up no room."""

    first_queue: str
    priority: Priority
    user: str
    """A `user_hash`."""
    turns: tuple[TurnKind, ...] = ()
    since: float = 0
    """When the oldest of those opened."""


class EndedTurn(Wire, frozen=True):
    kind: TurnKind
    steps: int
    step_seconds: float
    """With the wait for a worker and for the model, and without the time of its tools."""


class News(Wire, frozen=True):
    key: str
    running: Running | None = None
    ended_turns: tuple[EndedTurn, ...] = ()
    seconds_left: float | None = None
    """Of its deadline, if the task has just ended."""
    started: float = 0
    """When the task did whose endings these are."""

    @classmethod
    def of_state(cls, key: str, state: State) -> "News":
        return cls(key, _running(state))

    @classmethod
    def of_entry(cls, key: str, before: State, entry: Entry, after: State) -> "News":
        if not (task := before.task):
            return cls.of_state(key, after)
        has_ended = any(isinstance(each, TaskFinished) and each.result.task_id == task.id for each in entry.changes)
        seconds_left = task.deadline - (task.paused_at or entry.at) if has_ended else None
        return cls(key, _running(after), (*_ended_turns(before, entry),), seconds_left, task.started)


def _running(state: State) -> Running | None:
    if not (state.task and (turns := state.turns())):
        return None
    task = state.task
    kinds = tuple(_kind_of(task.threads[thread_id]) for thread_id in turns)
    since = min(turn.opened for turn in turns.values())
    return Running(task.first_queue, task.options.priority, user_hash(task.options.user_id or NO_USER), kinds, since)


def _ended_turns(before: State, entry: Entry) -> Iterator[EndedTurn]:
    for change in entry.changes:
        if not (isinstance(change, TurnEnded) and change.steps):
            continue
        thread = before.threads().get(change.thread)
        if thread and thread.turn and thread.turn.number == change.number:
            seconds = entry.at - thread.turn.opened
            if at_model := [step.seconds for step in change.steps if isinstance(step, ModelStep)]:
                in_tools = sum(step.seconds for step in change.steps if isinstance(step, ToolStep))
                seconds = max(seconds - in_tools, sum(at_model))  # Tools that ran at once are summed too.
            steps = max(len(at_model), 1)
            yield EndedTurn(_kind_of(thread), steps, seconds / steps)


def _kind_of(thread: Thread) -> TurnKind:
    assert thread.turn
    return TurnKind(thread.turn.queue, is_first=not thread.turns_taken)
