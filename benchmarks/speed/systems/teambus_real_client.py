"""The client for the job of real size. It takes each answer as a stream, as a chat window would."""

import uvloop

from benchmarks.speed import job, real_job
from benchmarks.speed.driver import drive
from teambus import Client


async def main() -> None:
    async with Client() as client:

        async def ask(question: str, session: str) -> str:
            pieces, result = [], None
            async for event in client.stream(job.TEAM, question, session_id=session):
                if event.type == "text" and event.agent_name == real_job.TRIAGE:
                    pieces.append(event.text)
                result = event.result or result
            if (streamed := "".join(pieces)) != result.content:
                raise job.Failed(f"The streamed text was {streamed!r}, and the result {result.content!r}.")
            return streamed

        await drive(ask, real_job)


if __name__ == "__main__":
    uvloop.run(main())
