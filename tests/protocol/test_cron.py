import itertools
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, strategies as st

from teambus_protocol.schema.cron import latest_tick, next_tick, ticks

CHANGES = [
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Berlin", "2027-10-31"),
    ("America/New_York", "2027-03-14"),
    ("America/New_York", "2027-11-07"),
    ("America/Santiago", "2027-09-05"),  # At midnight.
    ("Australia/Lord_Howe", "2027-10-03"),  # By half an hour.
]


def noon_before(day, zone):
    return (datetime.fromisoformat(day) - timedelta(hours=36)).replace(tzinfo=ZoneInfo(zone)).timestamp()


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize("cron", ["30 2 * * *", "30 1 * * *", "0 2 * * *", "15 0 * * *", "20 30 2 * * *"])
def test_a_daily_run_is_neither_skipped_nor_doubled_when_the_clocks_change(zone, day, cron):
    """It looks every five minutes, as a team would that is started again and again."""
    since = start = noon_before(day, zone)
    days = []
    for now in range(int(start), int(start) + 3 * 86400, 300):
        if tick := latest_tick(cron, zone, since, now):
            assert tick == next_tick(cron, zone, since) == next_tick(cron, zone, now - 300)
            days.append(datetime.fromtimestamp(since := tick, ZoneInfo(zone)).date())
    assert days == [datetime.fromisoformat(day).date() + timedelta(offset) for offset in (-1, 0, 1)]


@given(
    st.sampled_from(CHANGES),
    st.sampled_from(["*/20 * * * *", "30 1,2 * * *", "0 * * * *", "*/25 */45 * * * *"]),
    st.floats(0, 3 * 86400),
    st.floats(0, 86400),
)
def test_the_latest_tick_is_the_last_of_all(change, cron, offset, length):
    after = noon_before(change[1], change[0]) + offset
    every = list(itertools.takewhile(lambda tick: tick <= after + length, ticks(cron, change[0], after)))
    assert latest_tick(cron, change[0], after, after + length) == max(every, default=None)


def test_the_latest_of_years_of_ticks_is_found_without_going_through_them():
    assert latest_tick("* * * * * *", "UTC", 0, 1_800_000_000.5) == 1_800_000_000
