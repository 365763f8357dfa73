"""Tasks, failures and cost over time, for an operator. It reads only the totals that coordinators keep."""

import time
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from teambus.client.link import Link
from teambus.client.usage import ERASED, has_anything, latest_bookmark
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_id
from teambus_protocol.schema.results import NO_USAGE
from teambus_protocol.schema.spending import UserCap, counter_of
from teambus_protocol.schema.usage import DAY_SECONDS, HOUR_SECONDS, Table, Total, day_of
from teambus_protocol.storage.quota import QuotaCounter
from teambus_protocol.storage.registry import Registry
from teambus_protocol.storage.usage import TEAM_PAGE, USER_PAGES, UsageStore

MOST_DAYS = 366
USERS_SHOWN = 20


class Figures(Struct, frozen=True):
    tasks: int
    failed: int
    tokens: int
    cost: float
    """In US dollars, of the calls that had a price."""
    is_all_priced: bool


class Share(Struct, frozen=True):
    """One agent's or one user's part of a report."""

    team: str
    name: str | None
    """None for the tasks that had no user."""
    total: Figures
    days: list[Figures]
    seconds_per_task: float | None = None
    """For an agent: the time of its turns, with their tools, and without waits."""
    quota_used: float | None = None
    """For a user of a team that has a quota: how much of it is spent in its present period. 1 is all."""


class Report(Struct, frozen=True):
    since: float
    step: int
    """The seconds that each of `periods` covers: an hour in the report of one day, and otherwise a day."""
    total: Figures
    periods: list[Figures]
    agents: list[Share]
    users: list[Share]
    """Those who cost the most. Both lists begin with the dearest."""
    user_count: int
    is_behind: bool
    """The latest work is not counted, because no coordinator is up."""


_Key = tuple[str, str]
"""A team, and a key in one of its tables."""
_Totals = dict[_Key, dict[int, Total]]
"""Each key's totals, by day."""


async def report(link: Link, team: str | None, day_count: int) -> Report:
    if link.user_id is not None:
        raise InvalidInput("A report is of all users. For one user's own totals, use `usage`.")
    if type(day_count) is not int or not 1 <= day_count <= MOST_DAYS:
        raise InvalidInput(f"A report covers 1 to {MOST_DAYS} days, not {day_count!r}.")
    if team is not None:
        await link.check_team(check_id("team's name", team))
    store = await link.store()
    bookmark, is_behind = await latest_bookmark(store)
    today = day_of(time.time())
    days = range(today - day_count + 1, today + 1)
    tables = defaultdict[Table, _Totals](dict)
    for name, (first, last) in bookmark.days.items():
        if team in (None, name):
            await _read_pages(store, name, range(max(first, days.start), min(last + 1, days.stop)), tables)

    if day_count == 1:
        hours = tables["hour"].items()
        periods = [_sum(total[today] for (_, key), total in hours if key == str(hour)) for hour in range(24)]
    else:
        periods = [_sum(total.get(day, Total()) for total in tables["day"].values()) for day in days]
    agents, users = _dearest_first(tables["agent"]), _dearest_first(tables["user"])
    return Report(
        since=days.start * DAY_SECONDS,
        step=HOUR_SECONDS if day_count == 1 else DAY_SECONDS,
        total=_figures(_sum(periods)),
        periods=[_figures(period) for period in periods],
        agents=[_agent_share(key, total, _by_day(tables["agent"][key], days)) for key, total in agents],
        users=[
            await _user_share(store, key, total, _by_day(tables["user"][key], days))
            for key, total in users[:USERS_SHOWN]
        ],
        user_count=len({hashed for (_, hashed), _ in users if hashed}),
        is_behind=is_behind,
    )


async def _read_pages(store: Store, team: str, days: range, tables: dict[Table, _Totals]) -> None:
    for name in (TEAM_PAGE, *USER_PAGES):
        for day, page in zip(days, await UsageStore(store).pages(team, days, name), strict=True):
            for table, rows in page.totals.items():
                for key, total in rows.items():
                    tables[table].setdefault((team, key), {})[day] = total


def _dearest_first(totals: _Totals) -> list[tuple[_Key, Total]]:
    summed = [(key, total) for key, by_day in totals.items() if has_anything(total := _sum(by_day.values()))]
    return sorted(summed, key=lambda pair: (-pair[1].known_cost, -pair[1].usage.tokens, -pair[1].tasks, pair[0]))


def _agent_share(key: _Key, total: Total, days: list[Figures]) -> Share:
    return Share(*key, _figures(total), days, total.work_seconds / total.tasks if total.tasks else None)


async def _user_share(store: Store, key: _Key, total: Total, days: list[Figures]) -> Share:
    team, hashed = key
    if not hashed:
        return Share(team, None, _figures(total), days)
    if (user_id := (await UsageStore(store).names_of(team, [hashed])).get(hashed)) is None:
        return Share(team, ERASED, _figures(total), days)
    return Share(team, user_id, _figures(total), days, quota_used=await _quota_used(store, team, user_id))


async def _quota_used(store: Store, team: str, user_id: str) -> float | None:
    if not (quota := (await Registry(store).stored_roster(team)).defined.limits.per_user):
        return None
    spent = await QuotaCounter(store, team, UserCap(0, counter_of(user_id, quota), quota)).spent()
    return max(used / limit for used, limit in ((spent.tokens, quota.tokens), (spent.cost, quota.cost)) if limit)


def _by_day(totals: dict[int, Total], days: range) -> list[Figures]:
    return [_figures(totals.get(day, Total())) for day in days]


def _sum(totals: Iterable[Total]) -> Total:
    return sum(totals, Total())


def _figures(total: Total) -> Figures:
    is_all_priced = total.usage == NO_USAGE or total.usage.cost is not None
    return Figures(total.tasks, total.failed, total.usage.tokens, total.known_cost, is_all_priced)
