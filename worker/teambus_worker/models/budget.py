"""A model's requests and tokens a minute, shared by every worker.

Requests are spaced evenly, since servers count over seconds as well as minutes. A worker books one moment at a time, so
workers take turns, and one that dies wastes no more than that.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

if TYPE_CHECKING:
    from teambus_protocol.storage.model_facts import ModelFacts, Schedule

USED = 0.97
"""Requests do not arrive as evenly as they leave."""


class RateBudget:
    def __init__(self, requests_per_minute: float | None, tokens_per_minute: float | None) -> None:
        self._request_seconds = 60 / (requests_per_minute * USED) if requests_per_minute else 0
        self._token_seconds = 60 / (tokens_per_minute * USED) if tokens_per_minute else 0
        self._line = anyio.Lock()

    @property
    def has_waiters(self) -> bool:
        return self._line.locked()

    async def spend(self, facts: ModelFacts, tokens: int) -> None:
        """Returns when a request of about that many tokens may be sent."""

        def book(schedule: Schedule) -> Schedule:
            at = _first_free(schedule)
            requests_until, tokens_until = at + self._request_seconds, at + tokens * self._token_seconds
            return replace(schedule, requests_until=requests_until, tokens_until=tokens_until)

        async with self._line:
            while (pause := _first_free(await facts.change_schedule(book)) - time.time()) > 0:
                await anyio.sleep(pause)
                if (await facts.schedule()).paused_until <= time.time():
                    break

    async def correct(self, facts: ModelFacts, tokens: int) -> None:
        """By the tokens that a request took beyond its estimate, which may be fewer than none."""
        if seconds := tokens * self._token_seconds:
            await facts.change_schedule(lambda s: replace(s, tokens_until=max(s.tokens_until, time.time()) + seconds))

    async def pause(self, facts: ModelFacts, seconds: float) -> None:
        until = time.time() + seconds
        await facts.change_schedule(lambda s: replace(s, paused_until=max(s.paused_until, until)))


def _first_free(schedule: Schedule) -> float:
    return max(time.time(), schedule.requests_until, schedule.tokens_until, schedule.paused_until)
