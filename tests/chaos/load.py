"""The client process. When it is killed, its successor submits everything again that has no result on record."""

import asyncio
import contextlib
import os
import sys
import time

import msgspec

from teambus import BusUnavailable, Client, InvalidInput, TaskCancelled, TaskFailed
from tests.chaos import plan, records


async def persistently(call):
    while True:
        with contextlib.suppress(BusUnavailable):
            return await call()
        await asyncio.sleep(0.5)


async def converse(client, tasks, due):
    await asyncio.sleep(due - time.time())
    handles = []
    for task in tasks:
        handles.append(
            await persistently(lambda t=task: client.submit(t.team, t.message, session_id=t.session, task_id=t.id))
        )
        records.note("accepted", task=task.id)
    for task, handle in zip(tasks, handles, strict=True):
        if task.cancel_after is not None:
            await asyncio.sleep(task.cancel_after)
            await persistently(handle.cancel)
        try:
            result = await persistently(handle.result)
        except (TaskFailed, TaskCancelled) as error:
            result = error.result
        records.note("result", task=task.id, result=msgspec.to_builtins(result))


async def decide_approvals(client, tasks):
    while True:
        with contextlib.suppress(BusUnavailable, InvalidInput):
            for approval in await client.approvals():
                records.note("decided", task=approval.task_id, nonce=approval.arguments["nonce"])
                await (client.approve if tasks[approval.task_id].approved else client.deny)(approval.id)
        await asyncio.sleep(0.3)


async def main(seed, count, start, seconds):
    sessions = plan.sessions(seed, int(count))
    by_id = {task.id: task for _, tasks in sessions for task in tasks}
    finished = {row["task"] for row in records.read(os.environ["CHAOS_FOLDER"]) if row["what"] == "result"}
    async with Client() as client:
        print("ready", flush=True)
        deciding = asyncio.create_task(decide_approvals(client, by_id))
        async with asyncio.TaskGroup() as group:
            for share, tasks in sessions:
                if tasks[-1].id not in finished:
                    group.create_task(converse(client, tasks, float(start) + float(seconds) * share))
        deciding.cancel()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
