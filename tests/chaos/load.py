"""The client process. When it is killed, its successor submits everything again that has no result on record."""

import asyncio
import contextlib
import functools
import os
import sys
import time

import msgspec

from teambus import BusUnavailable, Client, InvalidInput, NotFound, Result, TaskCancelled, TaskFailed, TeamUnavailable
from teambus_protocol.schema.results import Failure
from tests.chaos import plan, records, steering, triggers
from tests.chaos.usage import user_of

SECONDS_FOR_A_NOTICE = 15


async def persistently(call):
    while True:
        with contextlib.suppress(BusUnavailable):
            return await call()
        await asyncio.sleep(0.5)


async def converse(client, tasks, due, accepted):
    await asyncio.sleep(due - time.time())
    handles = [await submit(client, task, task.id in accepted) for task in tasks]
    for task, handle in zip(tasks, handles, strict=True):
        records.note("result", task=task.id, result=await unless_lost(see_through(task, handle), task.id))


async def chat_and_correct(client, chat, due):
    await asyncio.sleep(due - time.time())
    handles = []
    for id, pause in zip(chat.ids, chat.pauses, strict=True):
        await asyncio.sleep(pause)
        records.note("submitting", task=id)
        options = {"session_id": chat.session, "task_id": id, "when_busy": "steer"}
        handles.append(await persistently(functools.partial(client.submit, chat.team, f"book {id}", **options)))
    for id, handle in zip(chat.ids, handles, strict=True):
        records.note("chat_result", message=id, task=id, result=await unless_lost(result_of(handle), id))


async def place_order(client, order, due, was_published):
    await asyncio.sleep(due - time.time())
    store, fate = await client._link.store(), triggers.fate_of(order)
    if not was_published:
        body, once = b"nonsense" if fate == "unreadable" else b"%d" % order, {"Nats-Msg-Id": str(order)}
        await persistently(lambda: store.append(triggers.SUBJECT, body, once))
        if fate == "later":
            options = {"task_id": f"later{order}", "start_at": due + 3}
            await persistently(lambda: client.submit(triggers.TEAM, f"later {order}", **options))
        records.note("published", order=order)
    while fate == "deleted" and time.time() < due + SECONDS_FOR_A_NOTICE:
        if records.heard(f"order {order}").exists():
            with contextlib.suppress(NotFound, TeamUnavailable):
                await persistently(client.session(triggers.TEAM, f"order {order}").delete)
            return
        await asyncio.sleep(0.05)


async def unless_lost(outcome, task_id):
    try:
        result = await outcome
    except NotFound as error:
        result = Result(status="failed", task_id=task_id, session_id="", error=Failure("lost", str(error)))
    return msgspec.to_builtins(result)


async def submit(client, task, was_accepted):
    """A task that the store has lost may have run, so it is not submitted again."""
    if was_accepted:
        try:
            await persistently(client.task(task.id).status)
        except NotFound:
            return client.task(task.id)
    records.note("submitting", task=task.id)
    handle = await persistently(
        lambda: client.submit(
            task.team, task.message, session_id=task.session, task_id=task.id, user_id=user_of(task.session)
        )
    )
    records.note("accepted", task=task.id)
    return handle


async def see_through(task, handle):
    if task.cancel_after is not None:
        await asyncio.sleep(task.cancel_after)
        await persistently(handle.cancel)
    result = await result_of(handle)
    if task.fails and result.status == "failed" and result.error.code != "interrupted":
        records.mended(task.id).touch()
        result = await result_of(await persistently(handle.retry))
    return result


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
    rows = records.read(os.environ["CHAOS_FOLDER"])
    accepted, finished = ({row["task"] for row in rows if row["what"] == what} for what in ("accepted", "result"))
    async with Client() as client:
        print("ready", flush=True)
        deciding = asyncio.create_task(end_waits(client, by_id))
        async with asyncio.TaskGroup() as group:
            for share, tasks in sessions:
                if tasks[-1].id not in finished:
                    group.create_task(converse(client, tasks, float(start) + float(seconds) * share, accepted))
            answered = {row["message"] for row in rows if row["what"] == "chat_result"}
            for chat in steering.chats(seed, int(count)):
                if chat.ids[-1] not in answered:
                    group.create_task(chat_and_correct(client, chat, float(start) + float(seconds) * chat.share))
            published, orders = (
                {row["order"] for row in rows if row["what"] == "published"},
                triggers.order_count(int(count)),
            )
            for order in range(orders):
                due = float(start) + float(seconds) * order / orders
                group.create_task(place_order(client, order, due, order in published))
        deciding.cancel()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
