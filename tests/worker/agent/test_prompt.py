"""A request is built from the one before, and must come out as if it had been built whole."""

import anyio

from teambus import Agent, Completion, Model, SwarmCenterTeam
from teambus_worker.agent.view import shown_to


class Checking(Model):
    """Plays its replies, and holds each request against the view of the whole transcript."""

    def __init__(self, *replies):
        self.replies = replies

    async def complete(self, request, text):
        assert request.messages == shown_to(request.agent_name, request.transcript)
        return self.replies[request.number % len(self.replies)]


async def slow(n: int) -> str:
    await anyio.sleep(0.02 * n)
    return f"slept {n}"


async def test_each_request_is_the_view_of_the_whole_transcript(bus):
    both = Completion("Looking.", [("slow", {"n": 2}), ("slow", {"n": 0})])
    desk = Agent(
        "desk",
        model=Checking(both, Completion(""), Completion(calls=[("nothing", {})]), Completion("Found.")),
        tools=[slow],
    )
    triage = Agent("triage", model=Checking(Completion(calls=[("transfer_to_desk", {})]), Completion("Done.")))
    async with SwarmCenterTeam(triage, [desk], processes=False) as team:
        assert [(await team.run("go", session_id="s")).content for _ in range(3)] == ["Done."] * 3
        results = [m.content for m in await team.session("s").history() if m.role == "tool" and m.name == "slow"]
    assert results == ["slept 2", "slept 0"] * 3
