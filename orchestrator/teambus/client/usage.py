"""What teams have used, from the totals that coordinators keep."""

import math
from collections import defaultdict
from collections.abc import AsyncIterator
from datetime import date, datetime, timedelta
from typing import Any, get_args

from msgspec import Struct

from teambus.client.link import Link
from teambus_protocol.bus.connection import NoReply
from teambus_protocol.bus.jetstream import CLIENT_PATIENCE, Store
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import LATEST_TIME, check_id, is_amount
from teambus_protocol.schema.results import NO_USAGE, plain
from teambus_protocol.schema.usage import DAY_SECONDS, By, Total, day_of
from teambus_protocol.schema.users import user_hash
from teambus_protocol.storage.usage import TEAM_PAGE, USER_PAGES, Bookmark, UsageStore
from teambus_protocol.telemetry.logs import log

When = date | datetime | float | str
ERASED = "(erased)"
_FIRST_DAY = date(1970, 1, 1)


class UsageRow(Struct, frozen=True):
    key: str | None
    """A UTC day as `2026-12-31`, a user, an agent or a model. None for what had no user, or no model."""
    tasks: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: float | None
    """In US dollars. None if any of the tokens had no known price."""
    seconds: float
    """Of model calls."""

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, as `--json` prints them."""
        return plain(self)


async def usage(link: Link, team: str | None, by: By, since: When | None, until: When | None) -> list[UsageRow]:
    if by not in get_args(By):
        raise InvalidInput(f"Usage cannot be given by {by!r}. Choose from: {', '.join(get_args(By))}.")
    if link.user_id is not None and by not in ("day", "user"):
        raise InvalidInput('A user\'s own usage is kept only by day. Use by="day" or by="user".')
    first, last = _first_day(since), _last_day(until)
    if first > last:
        raise InvalidInput(f"since ({since}) is not before until ({until}). Swap them.")
    if team is not None:
        await link.check_team(check_id("team's name", team))
    store = await link.store()
    totals = defaultdict[str, Total](Total)
    bookmark, is_behind = await latest_bookmark(store)
    if is_behind:
        log().warning("the latest work is not counted yet. It will be once a coordinator of a named team is up")
    for name, (its_first, its_last) in bookmark.days.items():
        if team in (None, name):
            days = range(int(max(first, its_first)), int(min(last, its_last)) + 1)
            async for key, total in _totals(UsageStore(store), name, days, by, link.user_id):
                totals[key] += total
    return [_row(key, totals[key]) for key in sorted(totals) if has_anything(totals[key])]


async def latest_bookmark(store: Store) -> tuple[Bookmark, bool]:
    """Asks a coordinator to count now. Returns the bookmark, and whether work is left out because none is up."""
    try:
        await store.bus.request(store.names.count_usage(), b"", CLIENT_PATIENCE)
    except NoReply:
        bookmark = await UsageStore(store).bookmark()
        uncounted = await store.next(store.names.sessions, store.names.log(f"{ALL}.{ALL}"), bookmark.counted)
        return bookmark, uncounted is not None
    return await UsageStore(store).bookmark(), False


def has_anything(total: Total) -> bool:
    return bool(total.tasks or total.seconds or total.usage != NO_USAGE)


async def _totals(
    stored: UsageStore, team: str, days: range, by: By, only_user: str | None
) -> AsyncIterator[tuple[str, Total]]:
    """Yields each of a team's stored totals with the key of the row that it belongs to."""
    table: By = by if only_user is None else "user"
    found = [
        (day, key, total)
        for name in (USER_PAGES if table == "user" else [TEAM_PAGE])
        for day, page in zip(days, await stored.pages(team, days, name), strict=True)
        for key, total in page.totals.get(table, {}).items()
        if only_user is None or key == user_hash(only_user)
    ]
    names = await stored.names_of(team, [*{key for _, key, _ in found if key}]) if by == "user" else {}
    for day, key, total in found:
        if by == "day":
            yield str(_FIRST_DAY + timedelta(day)), total
        else:
            yield (names.get(key, ERASED) if by == "user" and key else key), total


def _row(key: str, total: Total) -> UsageRow:
    used = total.usage
    cost = 0.0 if used == NO_USAGE else used.cost
    counts = used.input_tokens, used.output_tokens, used.cached_tokens
    return UsageRow(key or None, total.tasks, *counts, cost, round(total.seconds, 3))


def _first_day(since: When | None) -> float:
    if since is None:
        return -math.inf
    moment = _day_or_time("since", since)
    return (moment - _FIRST_DAY).days if isinstance(moment, date) else day_of(moment)


def _last_day(until: When | None) -> float:
    """A date counts whole. A time at midnight leaves out the day that begins then."""
    if until is None:
        return math.inf
    moment = _day_or_time("until", until)
    return (moment - _FIRST_DAY).days if isinstance(moment, date) else math.ceil(moment / DAY_SECONDS) - 1


def _day_or_time(what: str, given: When) -> date | float:
    """Returns a date, or Unix seconds."""
    wanted = f"{what} must be a date such as 2026-12-31, a time with its zone, or Unix seconds, not {given!r}."
    if isinstance(given, str):
        try:
            given = datetime.fromisoformat(given) if ":" in given else date.fromisoformat(given.strip())
        except ValueError:
            raise InvalidInput(wanted) from None
    if isinstance(given, datetime):
        if given.tzinfo is None:
            raise InvalidInput(wanted)
        return given.timestamp()
    if not (isinstance(given, date) or (is_amount(given) and given < LATEST_TIME)):
        raise InvalidInput(wanted)
    return given
