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
        result = await result_of(handle)
        if task.fails and result.status == "failed":
            records.mended(task.id).touch()
            result = await result_of(await persistently(handle.retry))
        records.note("result", task=task.id, result=msgspec.to_builtins(result))


async def result_of(handle):
    try:
        return await persistently(handle.result)
    except (TaskFailed, TaskCancelled) as error:
        return error.result


async def end_waits(client, tasks):
    async def decide(approval):
        records.note("decided", task=(id := approval.task_id.partition("~")[0]), nonce=approval.arguments["nonce"])
        await (client.approve if tasks[id].approved else client.deny)(approval.id)

    while True:
        with contextlib.suppress(BusUnavailable):
            work = [decide(approval) for approval in await client.approvals() if approval.tool != "expire"]
            work += [client.answer(asked.id, f"heard {asked.text}") for asked in await client.questions()]
            for outcome in await asyncio.gather(*work, return_exceptions=True):
                if not isinstance(outcome, BusUnavailable | InvalidInput | None):
                    raise outcome
        await asyncio.sleep(0.3)


async def main(seed, count, start, seconds):
    sessions = plan.sessions(seed, int(count))
    by_id = {task.id: task for _, tasks in sessions for task in tasks}
    finished = {row["task"] for row in records.read(os.environ["CHAOS_FOLDER"]) if row["what"] == "result"}
    async with Client() as client:
        print("ready", flush=True)
        deciding = asyncio.create_task(end_waits(client, by_id))
        async with asyncio.TaskGroup() as group:
            for share, tasks in sessions:
                if tasks[-1].id not in finished:
                    group.create_task(converse(client, tasks, float(start) + float(seconds) * share))
        deciding.cancel()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
