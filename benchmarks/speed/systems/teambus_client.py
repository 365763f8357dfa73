"""The client of a team that is up in the current folder."""

import uvloop

from benchmarks.speed import job
from benchmarks.speed.driver import drive
from teambus import Client


async def main() -> None:
    async with Client() as client:

        async def ask(question: str, session: str) -> str:
            return (await client.run(job.TEAM, question, session_id=session)).content

        await drive(ask)


if __name__ == "__main__":
    uvloop.run(main())
