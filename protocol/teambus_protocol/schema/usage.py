"""What each entry of a log adds to the totals of usage."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from teambus_protocol.schema import changes as c
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.results import NO_USAGE, Usage
from teambus_protocol.schema.steps import Spent, Step, spent_in
from teambus_protocol.schema.users import NO_USER, user_hash

By = Literal["day", "user", "agent", "model"]
Table = By | Literal["hour"]
HOUR_SECONDS = 3600
DAY_SECONDS = 86400


class Total(Wire, frozen=True):
    tasks: int = 0
    usage: Usage = NO_USAGE
    seconds: float = 0
    """Of model calls."""
    failed: int = 0
    """Tasks. An agent counts those that failed while it had them, and each time that it failed its leader."""
    known_cost: float = 0
    """Of the calls that had a price. `usage.cost` is None as soon as one had none."""
    work_seconds: float = 0
    """For an agent, the time that its turns took, with their tools."""

    def __add__(self, other: "Total") -> "Total":
        return Total(
            self.tasks + other.tasks,
            self.usage + other.usage,
            round(self.seconds + other.seconds, 6),
            self.failed + other.failed,
            round(self.known_cost + other.known_cost, 12),
            round(self.work_seconds + other.work_seconds, 6),
        )


class Addition(NamedTuple):
    by: Table
    key: str
    """A user's hash, an agent's name, a model's id or an hour. Empty for the whole day, or if there is none."""
    total: Total


def day_of(at: float) -> int:
    """Counts UTC days from 1970."""
    return int(at // DAY_SECONDS)


def additions_in(entry: c.Entry) -> Iterator[Addition]:
    """A model call is in the log once, so it counts once, whatever crashes, retries and forks follow it."""
    user = user_hash(entry.user_id or NO_USER)
    strangers = [each.task.task_id for each in entry.changes if isinstance(each, c.TaskAccepted) and each.is_strangers]
    for change in entry.changes:
        match change:
            case c.TurnEnded():
                steps = [*change.steps, *filter(None, [change.failed_call])]
                yield from _of_calls(spent_in(change.agent_name, steps), entry.at, user)
                yield from _of_work(change, steps)
            case c.SessionDeleted():
                yield from _of_calls(change.spent, entry.at, change.user)
            case c.MemberReturned(response=response) if response.error and response.error.code != "interrupted":
                yield Addition("agent", response.agent_name, Total(failed=1))
            case c.TaskFinished(result) if result.task_id not in strangers:
                has_failed = result.status == "failed"
                yield from _in_all(Total(tasks=1, failed=int(has_failed)), entry.at, user)
                for name in change.agents or result.usage_by_agent:
                    yield Addition("agent", name, Total(tasks=1, failed=int(has_failed and name == result.agent_name)))
                yield from (Addition("model", model, Total(tasks=1)) for model in change.models)


def _of_calls(calls: Iterable[Spent], at: float, user: str) -> Iterator[Addition]:
    for call in calls:
        total = Total(0, call.usage, call.seconds, known_cost=call.usage.cost or 0)
        yield from _in_all(total, at, user)
        yield from (Addition("agent", call.agent_name, total), Addition("model", call.model, total))


def _of_work(turn: c.TurnEnded, steps: Iterable[Step]) -> Iterator[Addition]:
    """Tools may run side by side, so the time runs from the start of the first step to the end of the last.

    A turn that was stopped has no step for what it was doing, and an agent that hangs must not look quick.
    """
    if turn.stopped_after:
        yield Addition("agent", turn.agent_name, Total(work_seconds=turn.stopped_after))
    elif timed := [step for step in steps if step.started]:
        seconds = max(step.started + step.seconds for step in timed) - min(step.started for step in timed)
        yield Addition("agent", turn.agent_name, Total(work_seconds=seconds))


def _in_all(total: Total, at: float, user: str) -> Iterator[Addition]:
    yield Addition("day", "", total)
    yield Addition("hour", str(int(at % DAY_SECONDS // HOUR_SECONDS)), total)
    yield Addition("user", user, total)
