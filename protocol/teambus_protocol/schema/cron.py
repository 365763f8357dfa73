"""When a schedule ticks. Times are Unix seconds."""

import itertools
import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from teambus_protocol.schema.errors import InvalidInput

_LOOK_BACK_SECONDS = (60, 3600, 86400, 32 * 86400, math.inf)


def check_cron(name: str, cron: object, timezone: object) -> None:
    try:
        ZoneInfo(str(timezone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidInput(
            f'The schedule {name!r} has an unknown time zone, {timezone!r}. Give a name such as "Europe/Berlin".'
        ) from None
    form = 'It takes minute, hour, day, month and weekday, as in "30 2 * * *".'
    try:
        has_ticks = next_tick(str(cron), str(timezone), time.time()) is not None
    except CronSimError as error:
        raise InvalidInput(f"The schedule {name!r} has a wrong cron, {cron!r}: {error}. {form}") from None
    if not has_ticks:
        raise InvalidInput(f"The schedule {name!r} would never tick, since no day fits its cron, {cron!r}. {form}")


def next_tick(cron: str, timezone: str, after: float) -> float | None:
    return next(ticks(cron, timezone, after), None)


def latest_tick(cron: str, timezone: str, after: float, until: float) -> float | None:
    """Returns the last tick in between, if there is any. It looks back ever further, since there may be millions."""
    for seconds in _LOOK_BACK_SECONDS:
        start = max(after, until - seconds)
        latest = max(itertools.takewhile(lambda tick: tick <= until, ticks(cron, timezone, start)), default=None)
        if latest is not None or start == after:
            break
    return latest


def ticks(cron: str, timezone: str, after: float) -> Iterator[float]:
    """A time of day that daylight saving skips ticks as the clocks jump, and one that it repeats ticks the first time.

    cronsim does that only for five fields, so the seconds of six are added to its minutes here.
    """
    fields = cron.split()
    seconds = fields.pop(0) if len(fields) == 6 else "0"
    for minute in CronSim(" ".join(fields), datetime.fromtimestamp(after - 60, ZoneInfo(timezone))):
        start = minute.timestamp()
        for second in CronSim(f"{seconds} * * * * *", datetime.fromtimestamp(start - 1, UTC)):
            if (tick := second.timestamp()) >= start + 60:
                break
            if tick > after:
                yield tick
