"""What each entry of a log adds to the totals of usage."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from teambus_protocol.schema import changes as c
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.results import NO_USAGE, Usage
from teambus_protocol.schema.steps import Spent, spent_in
from teambus_protocol.schema.users import NO_USER, user_hash

By = Literal["day", "user", "agent", "model"]
DAY_SECONDS = 86400


class Total(Wire, frozen=True):
    tasks: int = 0
    usage: Usage = NO_USAGE
    seconds: float = 0

    def __add__(self, other: "Total") -> "Total":
        return Total(self.tasks + other.tasks, self.usage + other.usage, round(self.seconds + other.seconds, 6))


class Addition(NamedTuple):
    by: By
    key: str
    """A user's hash, an agent's name or a model's id. Empty for the whole day, or if there is none."""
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
                failed = [change.failed_call] if change.failed_call else []
                yield from _of_calls(spent_in(change.agent_name, [*change.steps, *failed]), user)
            case c.SessionDeleted():
                yield from _of_calls(change.spent, change.user)
            case c.TaskFinished(result) if result.task_id not in strangers:
                task = Total(tasks=1)
                yield from (Addition("day", "", task), Addition("user", user, task))
                yield from (Addition("agent", name, task) for name in change.agents or result.usage_by_agent)
                yield from (Addition("model", model, task) for model in change.models)


def _of_calls(calls: Iterable[Spent], user: str) -> Iterator[Addition]:
    for call in calls:
        total = Total(0, call.usage, call.seconds)
        yield from (Addition("day", "", total), Addition("user", user, total))
        yield from (Addition("agent", call.agent_name, total), Addition("model", call.model, total))
