"""Limits on what a task and a user spend."""

import time

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.limits import Quota, is_amount
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.results import NO_USAGE, Usage
from teambus_protocol.schema.teams import Path

GIVE_A_PRICE = "Give the model a price=Price(input, output), which may be 0, and add_usage a cost. Or limit tokens."


class Cap(Wire, frozen=True):
    """One team's `Limits(tokens, cost)`, and what has been spent under them."""

    thread: int
    """The one that runs that team."""
    whose: str
    tokens: int | None
    cost: float | None
    spent: Usage

    def problem(self, *, wants_more: bool) -> str | None:
        """Why the work must end, if it must. To have spent exactly the limit is fine, for work that is done."""
        tokens, cost = self.spent.tokens, self.spent.cost
        if self.tokens is not None and tokens + wants_more > self.tokens:
            return f"The {self.whose} has used {tokens:,} tokens, and its limit is {self.tokens:,}. {_raise('tokens')}"
        if self.cost is None or self.spent == NO_USAGE:
            return None
        if cost is None:
            return f"The {self.whose} has a cost limit, and used tokens whose price is unknown. {GIVE_A_PRICE}"
        if cost > self.cost or (wants_more and cost == self.cost):
            return f"The {self.whose} has cost ${cost:.6g}, and its limit is ${self.cost:g}. {_raise('cost')}"
        return None


def counter_of(user_id: str, quota: Quota, path: Path = ()) -> str:
    """Names a user's counter for the quota of the team at `path`."""
    return digest(user_id, quota.period, *path)


class UserCap(Wire, frozen=True):
    """One team's `Limits(per_user)`, for the user of a task."""

    thread: int
    """The one that runs that team."""
    counter: str
    quota: Quota

    def problem(self, tokens: int, cost: float, period_end: float) -> str | None:
        """Why no model call may begin after that much was spent, if none may."""
        quota = self.quota
        when = "today" if quota.period == "day" else f"this {quota.period}"
        if quota.tokens is not None and tokens >= quota.tokens:
            spent = f"used {tokens:,} tokens {when}, and the quota is {quota.tokens:,}"
        elif quota.cost is not None and cost >= quota.cost:
            spent = f"spent ${cost:.6g} {when}, and the quota is ${quota.cost:g}"
        else:
            return None
        return (
            f"The user has {spent}. It begins again at {time.strftime('%Y-%m-%d %H:%M', time.gmtime(period_end))} UTC."
        )


def _raise(limit: str) -> str:
    return f"If that is too little, raise Limits({limit}=...)."


def check_usage(usage: object) -> Usage:
    """For one that a user's code made. Servers' clients give None for a count that they lack."""
    if isinstance(usage, Usage):
        counts = [count or 0 for count in (usage.input_tokens, usage.output_tokens, usage.cached_tokens)]
        if all(map(is_amount, (*counts, usage.cost or 0))):
            return Usage(int(counts[0]), int(counts[1]), int(counts[2]), usage.cost)
    raise InvalidInput(f"The usage must be a Usage(...) of numbers that are not negative, not {usage!r}.")
