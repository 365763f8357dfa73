"""The two teams that depart from the defaults: one whose journals expire soon, and one whose tool blocks."""

import time

from benchmarks.speed import job
from benchmarks.speed.systems.teambus_team import orders_agent, support
from teambus import Limits


def order_status(order_id: int) -> str:
    """Look up where an order is."""
    time.sleep(job.BLOCKING_SECONDS)
    return job.whereabouts(order_id)


short_deadline = support(orders_agent(), limits=Limits(deadline=job.SHORT_DEADLINE))
blocking = support(orders_agent(order_status, concurrency=job.BLOCKING_CONCURRENCY))
