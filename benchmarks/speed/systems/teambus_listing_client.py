"""The client that stores tasks, and times the listings of them."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator
from typing import Any

import uvloop

from benchmarks.speed import job
from benchmarks.speed.driver import take_orders
from benchmarks.speed.systems.teambus_listed import answering, waiting
from teambus import Client, TaskFailed


async def store(client: Client, sessions: list[str | None], at_once: int) -> list[tuple[str, str]]:
    """Runs a task in each session, where None is a new one. Gives the tasks' ids and sessions, as they finished."""
    stored, left = [], iter(sessions)

    async def one_after_another() -> None:
        for session in left:
            result = await client.run(answering.name, job.question(len(stored)), session_id=session)
            stored.append((result.task_id, result.session_id))

    await asyncio.gather(*(one_after_another() for _ in range(at_once)))
    return stored


async def park(client: Client) -> str:
    """Leaves a task waiting for approval, and gives the approval's id."""
    async with contextlib.aclosing(client.stream(waiting.name, "Refund my order.")) as events:
        async for event in events:
            if event.type == "approval_requested":
                return event.approval_id
    raise job.Failed("The task did not wait for approval.")


async def prepare_page(client: Client, chat_messages: int) -> str:
    """Stores one task for each filter to find, and a long chat. Gives the first task's id."""
    first = await client.run(waiting.name, "slip", labels={"customer": "42"}, user_id="ann")
    await client.submit(waiting.name, "later", start_at=time.time() + 86400)
    with contextlib.suppress(TaskFailed):
        await client.run(waiting.name, "fail")
    for number in range(chat_messages // 2):
        await client.run(waiting.name, f"chat {number}", session_id="chat")
    return first.task_id


async def timed(_: Client, listing: str, limit: int) -> dict[str, Any]:
    """On a new client, which can remember nothing of an earlier listing. Connecting is not timed."""
    async with Client() as client:
        asked = time.perf_counter()
        if listing == "tasks":
            rows = [(task.task_id, task.session_id, task.status) for task in await _first(limit, client.tasks())]
        elif listing == "sessions":
            rows = [(session.session_id, session.status) for session in await _first(limit, client.sessions())]
        else:
            rows = [approval.id for approval in await client.approvals()]
        return {"seconds": time.perf_counter() - asked, "rows": rows}


async def _first(limit: int, rows: AsyncGenerator[Any, None]) -> list[Any]:
    found = []
    async with contextlib.aclosing(rows):
        async for row in rows:
            found.append(row)
            if len(found) == limit:
                break
    return found


async def main() -> None:
    actions = {action.__name__: action for action in (store, park, prepare_page, timed)}
    async with Client() as client:
        await take_orders(lambda action, **arguments: actions[action](client, **arguments))


if __name__ == "__main__":
    uvloop.run(main())
