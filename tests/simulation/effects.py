"""The world outside teambus: a bank that pays whatever it is asked to, and keeps its own books."""

import asyncio
from contextvars import ContextVar
from typing import NamedTuple


class Payment(NamedTuple):
    order: str
    """Starts with the request that it is for, such as "order-3"."""
    task_id: str
    key: str
    idempotent: bool


class Bank:
    def __init__(self, server):
        self.server, self.rng = server, server.rng
        self.payments = []
        self.attempted = set()
        self.plans = {}
        self.prompts = []

    async def pay(self, order, ctx, *, idempotent=False):
        """Takes time before and after the money moves, which is when faults strike."""
        self.attempted.add(order)
        await self.take_time()
        self.payments.append(Payment(order, ctx.task_id, ctx.idempotency_key, idempotent))
        await self.take_time()
        return f"receipt for {order}"

    async def take_time(self):
        await asyncio.sleep(self.rng.choice([0, 0.2, 1, 3, 25] if self.server.is_faulty else [0.01]))

    def refuses(self):
        return self.server.happens(0.1)


bank = ContextVar("bank")
