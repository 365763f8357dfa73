"""Writes the stores that later releases must open: `python -m tests.stored.make_fixture`, once for each format.

One is left by a team that stops in good order. The other is left by `kill -9`, with every kind of call under way.
"""

import asyncio
import os
import tarfile
import tempfile
from pathlib import Path

from teambus import Attachment, Client, Limits
from teambus_protocol.schema.codec import VERSION
from tests.support.commands import Commands, until
from tests.support.desk import Ledger, desk
from tests.support.nats_server import NatsServer

TEN_YEARS = Limits(deadline=10 * 365 * 86400)
LARGE = "large " * 4000


async def fill(ledger):
    async with Client() as client:
        async with desk(limits=TEN_YEARS, processes=False) as team:
            for number in range(8):  # Enough entries for a snapshot.
                await team.run(
                    f"orders lookup:{number}", session_id="long", task_id=f"long-{number}", context={"n": number}
                )
            await team.run(LARGE, session_id="any text > at all", task_id="large")
            await team.session("long").set_agent_name("billing")
            await team.session("long").fork("long-0", session_id="fork")
            await team.session("banned").ban()
            await team.run("hello", session_id="deleted")
            await team.session("deleted").delete()
            await client.submit("desk", "orders lookup:p refund:p", session_id="parked", task_id="parked")
            await until(client.approvals)
            await client.submit("desk", "hello", session_id="parked", task_id="behind")
            await client.submit("desk", "orders lookup:r think:r", task_id="running")
            await ledger.sees("think", "r")
        await client.submit("desk", "orders lookup:q", task_id="queued")


async def fill_and_crash(ledger):
    serving = Commands(ledger.folder).start_python("-m", "tests.stored.shop", ready="ready")
    file = Attachment(b"twelve bytes", "text/plain", "note.txt")
    try:
        async with Client() as client:

            async def start(team, task_id, message, *begun, **options):
                task = await client.submit(team, message, task_id=task_id, session_id=task_id, **options)
                for what, tag in begun:
                    await ledger.sees(what, tag)
                return task

            ledger.release("f")
            await (await start("shop", "finished", "clerk:f", attachments=[file])).result()
            await start("shop", "asking", "lookup:a ask:Colour clerk:f", attachments=[file])
            await start("shop", "in-a-step", "hold:s+redo:t", ("hold", "s"), ("redo", "t"))
            await start("shop", "with-members", "clerk:f+keyed:m", ("redo", "m"))
            await start("crew", "half-done", "lookup:h redo:i", ("lookup", "h"), ("redo", "i"))
            await start("desk", "in-a-tool", "orders lookup:u hold:v", ("hold", "v"))
            await start("till", "in-a-function", "w", ("redo", "w"))

            await (await start("desk", "cancelled", "orders hold:x", ("hold", "x"))).cancel()
            await (await start("till", "cancelled-function", "y", ("redo", "y"))).cancel()
            await (task := await start("desk", "retried", "orders redo:z hold:zz", ("redo", "z"))).cancel()
            await task.retry()
            await until(lambda: len(ledger.find("redo", "z")) == 2)

            sleeping = await start("shop", "sleeping", "lookup:b sleep:20 lookup:c")
            await until(lambda: has_status(sleeping, "waiting"))
            await until(client.questions)
            serving.kill()
            await start("shop", "queued", "clerk:f", attachments=[file])
    finally:
        serving.kill()


async def has_status(task, status):
    return await task.status() == status


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_store(path, fill_it):
    with tempfile.TemporaryDirectory() as scratch:
        with NatsServer(Path(scratch), "max_payload: 16384") as server:
            os.environ.update(NATS_URL=server.url, DESK=scratch)
            asyncio.run(fill_it(Ledger()))
            server.process.terminate()
            server.process.wait()
        with tarfile.open(path, "x:gz") as archive:
            for name in ("jetstream", "ledger") if fill_it is fill_and_crash else ("jetstream",):
                archive.add(Path(scratch, name), name, filter=anonymous)


if __name__ == "__main__":
    for name, fill_it in ((f"version-{VERSION}", fill), (f"version-{VERSION}-crashed", fill_and_crash)):
        if not (path := Path(__file__).with_name(f"{name}.tar.gz")).exists():
            write_store(path, fill_it)
