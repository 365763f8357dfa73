"""Writes a store that later releases must open: `python -m tests.stored.make_fixture`, once for each version."""

import asyncio
import os
import tarfile
import tempfile
from pathlib import Path

from teambus import Client, Limits
from teambus_protocol.schema.codec import VERSION
from tests.support.commands import until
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


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        with NatsServer(Path(scratch), "max_payload: 16384") as server:
            os.environ.update(NATS_URL=server.url, DESK=scratch)
            asyncio.run(fill(Ledger()))
            server.process.terminate()
            server.process.wait()
        with tarfile.open(Path(__file__).with_name(f"version-{VERSION}.tar.gz"), "x:gz") as archive:
            archive.add(Path(scratch, "jetstream"), "jetstream", filter=anonymous)
