"""An agent that takes as many steps as its message says, with a model and a tool that do next to nothing."""

import zlib

from benchmarks.speed import job
from teambus import Agent, Completion, Limits, Model, ModelRequest, SwarmTeam

MOST_STEPS = 10_000


def link(step: int, previous: str) -> str:
    """Each result depends on the one before, so a right answer has been through every step."""
    return str(zlib.crc32(f"{step} {previous}".encode()))


async def advance(step: int, previous: str) -> str:
    """Take the next step."""
    return link(step, previous)


class Stepper(Model):
    """Reads only the first message and the last, so its work is the same at every step."""

    async def complete(self, request: ModelRequest, text: object) -> Completion:
        steps, previous = int(request.messages[0].content), request.messages[-1].content
        if request.number == steps:
            return Completion(previous)
        return Completion(calls=[("advance", {"step": request.number, "previous": previous})])


stepper = Agent("stepper", model=Stepper(), tools=[advance])
team = SwarmTeam([stepper], name=job.TEAM, limits=Limits(model_calls=MOST_STEPS + 1))
