"""One page of a listing, read in bounded time."""

import contextlib
import time
from typing import Generic

from msgspec import Struct

from teambus.client.listing import Listing, Row

PAGE_ROWS = 25
SCAN_SECONDS = 0.7


class Page(Struct, Generic[Row], frozen=True):
    rows: list[Row]
    before: int | None
    """Where the next page begins, unless this is the last."""
    timed_out: bool = False


async def page_of(listing: Listing[Row]) -> Page[Row]:
    rows, give_up = list[Row](), time.monotonic() + SCAN_SECONDS
    async with contextlib.aclosing(listing):
        async for found in listing:
            if not isinstance(found, int):
                if len(rows) == PAGE_ROWS:
                    return Page(rows, rows[-1].cursor)
                rows.append(found)
            if time.monotonic() > give_up:
                return Page(rows, found if isinstance(found, int) else found.cursor, timed_out=True)
    return Page(rows, None)
