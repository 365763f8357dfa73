"""Leader-led teams, through real HTTP to a strict model server."""

import asyncio
import dataclasses
from collections import defaultdict

import pytest

from teambus import (
    Agent,
    FunctionAgent,
    InvalidInput,
    Knowledge,
    Limits,
    OpenAIChat,
    Policy,
    SwarmCenterTeam,
    SwarmTeam,
    TaskCancelled,
    TaskFailed,
    Team,
)
from tests.support.commands import until
from tests.support.model_server import Calls, Slow, failure, in_turn

pytestmark = pytest.mark.usefixtures("bus")


class Cast:
    """One model server that plays every agent, each under a model id of its own."""

    def __init__(self, serve, **scripts):
        scripts = {name: in_turn(*script) if isinstance(script, list) else script for name, script in scripts.items()}
        self.sent = defaultdict(list)

        def reply(request):
            self.sent[request["model"]].append(request)
            return scripts[request["model"]](request)

        self.server = serve(reply)

    def model(self, name):
        return OpenAIChat(name, base_url=self.server.url)

    def agent(self, name, **options):
        return Agent(name, role=f"Is {name}", model=self.model(name), **options)

    def team(self, *members, leader="leader", **options):
        members = [self.agent(member) if isinstance(member, str) else member for member in members]
        return Team(members, model=self.model(leader), processes=False, **options)

    def text(self, name, number=-1):
        return "\n".join(message.get("content") or "" for message in self.sent[name][number]["messages"])

    def tools(self, name):
        return {offered["function"]["name"]: offered["function"] for offered in self.sent[name][0].get("tools", [])}


def give(member, task="Do it"):
    return "transfer_task_to_member", {"member_id": member, "task_description": task}


def everyone(task="Do it"):
    return Calls(("run_member_agents", {"task_description": task}))


def forward(member):
    return Calls(("forward_task_to_member", {"member_id": member}))


def search_the_web(query: str) -> str:
    """Search the web."""


async def test_route_gives_the_member_the_users_own_words_and_its_answer_is_final(serve):
    cast = Cast(serve, leader=[forward("nobody"), forward("The Writer Agent")], writer=["  Word for word. "])
    async with cast.team("writer", "critic", mode="route") as team:
        result = await team.run("Write, please", session_id="s")
        assert len(cast.sent["leader"]) == 2
        await team.run("Shorter", session_id="s")

    assert (result.content.strip(), result.agent_name) == ("Word for word.", "writer")
    assert cast.tools("leader")["forward_task_to_member"]["parameters"]["properties"]["member_id"]["enum"] == [
        "writer",
        "critic",
    ]
    assert "The ids are: writer, critic" in cast.text("leader", 1)
    assert [m["content"] for m in cast.sent["writer"][1]["messages"][1:]] == [
        "Write, please",
        result.content,
        "Shorter",
    ]


async def test_members_really_overlap_and_a_failure_comes_back_labelled_beside_the_answers(serve):
    arrived = []

    async def meet(request):
        arrived.append(request["model"])
        await until(lambda: len(arrived) == 2)
        return f"{request['model']} says hi"

    calls = Calls(give("a"), give("b"), give("broken"), give("slow"))
    cast = Cast(
        serve, leader=[calls, "Summary."], a=meet, b=meet, broken=[failure(401)], slow=[Slow(iter(lambda: ".", None))]
    )
    async with cast.team("a", "b", "broken", "slow", member_timeout=4) as team:
        result = await team.run("Go")

    a, b, broken, slow = [m["content"] for m in cast.sent["leader"][1]["messages"] if m["role"] == "tool"]
    assert (a, b, result.content, result.agent_name) == ("a says hi", "b says hi", "Summary.", "leader")
    assert broken.startswith("broken FAILED (model)") and slow.startswith("slow FAILED (deadline)")
    assert [(r.agent_name, r.error and r.error.code) for r in result.member_responses] == [
        ("a", None), ("b", None), ("broken", "model"), ("slow", "deadline"),
    ]  # fmt: skip


async def test_in_a_further_round_of_collaboration_each_sees_the_others_answers(serve):
    cast = Cast(serve, leader=[everyone(), everyone("Refine"), "Agreed."], a=["A1", "A2"], b=["B1", "B2"])
    async with cast.team("a", "b", mode="collaborate") as team:
        assert (await team.run("Go")).content == "Agreed."
    assert "a answered:\nA1\n\nb answered:\nB1" in cast.text("leader", 1)
    assert (
        "B1" not in cast.text("a", 0)
        and "b answered: B1" in cast.text("a", 1)
        and "a answered: A1" in cast.text("b", 1)
    )


async def test_by_default_a_member_gets_only_its_own_tools_and_none_of_its_peers_work(serve):
    cast = Cast(serve, leader=[Calls(give("a")), Calls(give("b")), "Done."], a=["A's finding"], b=["B"])
    async with cast.team(cast.agent("a", tools=[search_the_web]), "b") as team:
        await team.run("The user's words")
    assert [list(cast.tools(name)) for name in ("leader", "a", "b")] == [
        ["transfer_task_to_member"],
        ["search_the_web"],
        [],
    ]
    assert "search_the_web" in cast.text("leader", 0)
    assert "A's finding" not in cast.text("b") and "The user's words" not in cast.text("b")


async def test_each_flag_changes_what_a_model_is_sent(serve):
    first = Calls(("get_member_information", {}), ("set_shared_context", {"state": "Tone: dry"}), give("a"))
    cast = Cast(
        serve,
        leader=[first, Calls(give("b")), "Done.", Calls(give("b")), "Again."],
        a=["A's finding " + "x" * 50_000],
        b=["B"],
    )
    flags = {"enable_agentic_context": True, "share_member_interactions": True, "get_member_information_tool": True}
    members = cast.agent("a", tools=[search_the_web]), "b"
    async with cast.team(*members, name="t", add_member_tools_to_system_message=False, **flags) as team:
        await team.run("Go", session_id="s")
    assert "search_the_web" not in cast.text("leader", 0) and "search_the_web (Search the web.)" in cast.text(
        "leader", 1
    )
    assert "Tone: dry" in cast.text("a") and "A's finding" in cast.text("b") and len(cast.text("b")) < 17_000

    async with cast.team(*members, name="t", **flags) as team:
        await team.run("More", session_id="s")
    assert "Tone: dry" in cast.text("b")


async def test_the_leader_searches_knowledge_unless_told_not_to(serve, tmp_path):
    (tmp_path / "policy.md").write_text("Refunds take five days.")
    knowledge = Knowledge([tmp_path / "policy.md"], index=tmp_path / "index", embeddings=False)
    search = Calls(("search_knowledge_base", {"query": "refunds"}))
    for options, expected in (
        ({"knowledge": knowledge}, "five days"),
        ({"retriever": lambda query: [f"all on {query}"]}, "all on refunds"),
    ):
        cast = Cast(serve, leader=[search, "Done."])
        async with cast.team("a", **options) as team:
            await team.run("Go")
        assert expected in cast.text("leader")
    cast = Cast(serve, leader=["Done."])
    async with cast.team("a", knowledge=knowledge, search_knowledge=False) as team:
        await team.run("Go")
    assert "search_knowledge_base" not in cast.tools("leader")


@pytest.mark.parametrize(
    ("thoughts", "bounds", "steps"),
    [
        (["Think A. DONE"], (3, 5), 3),
        (["Think A", "Think B"], (1, 4), 4),
        (["Think A", "Think B\n**DONE**"], (1, 4), 2),
    ],
)
async def test_reasoning_keeps_within_its_bounds_and_reaches_the_leader_but_not_the_answer(
    serve, thoughts, bounds, steps
):
    cast = Cast(serve, thinker=thoughts, leader=[Calls(give("a")), "Answer."], a=["A"])
    least, most = bounds
    async with cast.team(
        "a", reasoning_model=cast.model("thinker"), reasoning_min_steps=least, reasoning_max_steps=most
    ) as team:
        events = [event async for event in team.stream("Go", session_id="s")]
        assert "Think" not in str(await team.session("s").history()) + cast.text("a")

    assert len(cast.sent["thinker"]) == len([event for event in events if event.type == "reasoning"]) == steps
    assert "1. Think A" in cast.text("thinker", 1) and f"{steps}. Think" in cast.text("leader", 0)
    assert "".join(event.text for event in events if event.final) == events[-1].result.content == "Answer."


async def test_reasoning_uses_the_leaders_model_or_an_agent_of_its_own(serve):
    cast = Cast(serve, leader=["Plan. DONE", "Answer."])
    async with cast.team("a", reasoning=True) as team:
        assert (await team.run("Go")).content == "Answer."
    async with cast.team("a", reasoning_agent=FunctionAgent("planner", lambda _: "My own plan. DONE")) as team:
        await team.run("Go")
    assert "1. My own plan." in cast.text("leader")


def tree(cast, **options):
    """`shared` stands in two places, and every agent has one slot."""
    shared = cast.agent("shared", concurrency=1)
    swarm = SwarmCenterTeam(cast.agent("triage", concurrency=1), [shared], name="swarm")
    inner = cast.team(swarm, leader="middle", name="inner", mode="route")
    return cast.team(inner, shared, **options)


def tree_cast(serve, shared):
    def triage(request):
        return "Swarm's answer." if len(request["messages"]) > 2 else Calls(("transfer_to_shared", {}))

    def leader(request):
        return "Top." if len(request["messages"]) > 2 else Calls(give("inner"), give("shared"))

    return Cast(serve, leader=leader, middle=[forward("swarm")], triage=triage, shared=shared)


async def test_nested_teams_complete_with_one_slot_per_agent_and_are_counted_as_one(serve):
    cast = tree_cast(serve, ["Shared."])
    async with tree(cast, limits=Limits(model_calls=7, transfers=5)) as team:
        results = await asyncio.gather(*(team.run("Go") for _ in range(5)))
    for result in results:
        assert [(r.agent_name, r.content) for r in result.member_responses] == [
            ("inner", "Swarm's answer."),
            ("shared", "Shared."),
        ]
        assert set(result.usage_by_agent) == {"leader", "triage", "shared"}


@pytest.mark.parametrize("limits", [Limits(model_calls=4), Limits(model_calls=6), Limits(transfers=4)])
async def test_limits_cover_the_whole_tree(serve, limits):
    cast = tree_cast(serve, ["Shared."])
    async with tree(cast, limits=limits) as team:
        with pytest.raises(TaskFailed, match=r"\(limit\)"):
            await team.run("Go")
    assert len(cast.server.requests) <= limits.model_calls


async def test_cancel_stops_the_whole_tree(serve):
    cast = Cast(
        serve,
        leader=[everyone(), "Usable."],
        middle=[everyone()],
        **dict.fromkeys("ab", lambda _: Slow(iter(lambda: ".", None))),
    )
    async with cast.team(cast.team("a", leader="middle", mode="collaborate"), "b", mode="collaborate") as team:
        running = asyncio.create_task(team.run("Go", session_id="s"))
        await until(lambda: cast.sent["a"] and cast.sent["b"])
        await team.session("s").cancel_output()
        with pytest.raises(TaskCancelled):
            await running
        await until(lambda: cast.server.disconnects == 2)
        assert (await team.run("Again", session_id="s")).content == "Usable."


async def test_a_routed_answer_must_have_the_teams_output_type(serve):
    @dataclasses.dataclass
    class Count:
        total: int

    cast = Cast(serve, leader=["I would ask a.", '{"member_id": "a"}'], a=["Three.", '{"total": 3}'])
    async with cast.team("a", "b", mode="route", output_type=Count, strict_routing=True) as team:
        assert (await team.run("Count")).output == Count(3)


async def test_the_leader_borrows_its_first_members_model(serve):
    cast = Cast(serve, a=["From the leader."])
    async with Team([FunctionAgent("f", str), cast.agent("a")], processes=False) as team:
        assert (await team.run("Go")).agent_name == "leader"


async def test_a_team_that_cannot_work_is_refused_when_it_is_built():
    a = Agent("a")
    inner = Team([a], name="inner")
    outer = Team([inner])
    for build, cause in (
        (lambda: Team([a], mode="broadcast"), "mode"),
        (lambda: Team([]), "at least one"),
        (lambda: SwarmTeam([]), "at least one"),
        (lambda: Team([a], reasoning_min_steps=3, reasoning_max_steps=2), "reasoning_max_steps"),
        (lambda: Team([Agent("A b"), Agent("a_b")]), "same id"),
        (lambda: Team([Agent("Leader")]), "leader's name"),
        (lambda: Team([Team([a], policy=Policy(len))]), "policy"),
        (lambda: SwarmTeam([inner]), "must be agents"),
        (lambda: SwarmCenterTeam(a, [], after_worker="go"), "after_worker"),
        (lambda: Limits(model_calls=0), "model_calls"),
    ):
        with pytest.raises(InvalidInput, match=cause):
            build()
    with pytest.raises(InvalidInput, match="cycle"):
        await inner.add_agent(outer)
