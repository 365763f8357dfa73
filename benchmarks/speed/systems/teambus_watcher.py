"""A client that streams tasks one at a time, and prints how old each one's first text was when it arrived."""

import json
import sys
import time

import uvloop

from benchmarks.speed import job
from teambus import Client


async def age_of_first_text(client: Client, order_id: int) -> float:
    """The model server sends the time as its first word, and the monotonic clock is the same in every process."""
    arrived, text = None, ""
    async for event in client.stream(job.TEAM, job.question(order_id)):
        if event.type == "text":
            arrived = arrived or time.monotonic()
            text += event.text
    sent, _, answer = text.partition(" ")
    job.check(order_id, answer)
    return arrived - float(sent)


async def main(tasks: int) -> None:
    async with Client() as client:
        print(json.dumps([await age_of_first_text(client, order_id) for order_id in range(tasks)]), flush=True)


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
