"""The client that asks for one turn of some number of steps, in a new session, and checks its answer."""

import time

import uvloop

from benchmarks.speed import job
from benchmarks.speed.driver import take_orders
from benchmarks.speed.systems.teambus_long_turn import link
from teambus import Client


async def main() -> None:
    async with Client() as client:

        async def turn(steps: int) -> dict[str, float]:
            asked = time.perf_counter()
            given = (await client.run(job.TEAM, str(steps))).content
            seconds, wanted = time.perf_counter() - asked, str(steps)
            for step in range(steps):
                wanted = link(step, wanted)
            if given != wanted:
                raise job.Failed(f"The answer after {steps} steps was {given!r}, and should be {wanted!r}.")
            return {"seconds": seconds}

        await take_orders(turn)


if __name__ == "__main__":
    uvloop.run(main())
