"""Whole tasks on a real model, each agent in its own process, with default options and no coaching."""

import asyncio
import dataclasses
import time

import pytest

from benchmarks.answers.desks import FRONT_DESK, ORGANISATIONS, QUESTIONS, is_right
from teambus import (
    Agent,
    Client,
    Limits,
    ModelError,
    Schedule,
    SemanticRouter,
    SwarmCenterTeam,
    SwarmTeam,
    TaskCancelled,
    Team,
    tool,
)
from teambus.testing import ScriptedModel, call

pytestmark = [pytest.mark.llm, pytest.mark.timeout(1800)]

COLOURS = ["red", "green", "blue", "yellow", "white", "black", "orange", "brown", "pink", "grey", "purple", "gold"]
TEAMS = {
    "hub": lambda llm, desks: SwarmCenterTeam(Agent("triage", FRONT_DESK, model=llm), desks),
    "relay": lambda llm, desks: SwarmCenterTeam(Agent("triage", FRONT_DESK, model=llm), desks, after_worker="relay"),
    "router": lambda llm, desks: SwarmCenterTeam(Agent("triage", model=SemanticRouter()), desks),
    "route": lambda llm, desks: Team(desks, mode="route", model=llm),
}


@pytest.mark.parametrize("kind", TEAMS)
async def test_each_question_of_a_conversation_is_answered_from_the_right_desks_tool(llm, kind):
    desks = [Agent(d.name, d.instructions, role=d.role, tools=[d.tool], model=llm) for d in ORGANISATIONS["shop"]]
    async with TEAMS[kind](llm, desks) as team:
        for question in QUESTIONS[:3]:
            answer = (await team.run(question.text, session_id="llm")).content
            print(f"\n{kind}: {question.text} {answer}", end="")
            assert is_right(question, answer)


@dataclasses.dataclass
class Whereabouts:
    city: str


async def test_a_typed_answer_comes_from_a_tool(llm):
    agent = Agent("orders", tools=[ORGANISATIONS["shop"][0].tool], output_type=Whereabouts, model=llm)
    try:
        assert (await agent.run("Look up order 1042. Which city is it in?")).output == Whereabouts("Rotterdam")
    finally:
        await agent.close()


async def test_an_agent_words_a_question_and_uses_the_answer(llm):
    """It is told to ask. Left to itself, a model this small may guess, or ask in prose."""
    agent = Agent("orders", tools=[ORGANISATIONS["shop"][0].tool], ask_user=True, model=llm)
    async with SwarmTeam([agent]) as team:
        async for event in team.stream("Ask me for my order's number, and then look it up."):
            if event.type == "question_asked":
                print(f"\nasked: {event.content}", end="")
                await team.answer(event.question_id, "1042")
    assert "Rotterdam" in event.result.content


async def test_an_agent_reports_the_arguments_that_the_approver_chose(llm):
    @tool(approval=True)
    def refund(order: int, euros: int) -> str:
        """Pay money back."""
        return "Done."

    async with SwarmTeam([Agent("refunds", tools=[refund], model=llm)]) as team:
        async for event in team.stream("Refund 900 euros for order 1042, and tell me how much was refunded."):
            if event.type == "approval_requested":
                await team.approve(event.approval_id, arguments={"order": 1042, "euros": 450})
    print(f"\nchanged: {event.result.content}", end="")
    assert "450" in event.result.content


async def test_a_cancelled_request_is_not_carried_out_with_the_next(llm):
    charged = []

    def charge_card(euros: int) -> str:
        """Charge the customer's card."""
        charged.append(euros)
        return "Charged."

    def opening_hours() -> str:
        """When the shop is open."""
        return "From 9:30 to 17:45."

    agent = Agent("shop", tools=[charge_card, opening_hours], model=llm)
    async with SwarmTeam([agent], processes=False) as team:
        with pytest.raises(TaskCancelled):
            async for event in team.stream("Charge 40 euros to my card.", session_id="s"):
                if event.type == "turn_started":
                    await team.session("s").cancel_output()
        result = await team.run("What are your opening hours?", session_id="s")
    print(f"\nafter a cancel: {result.content}", end="")
    assert not charged and "charge" not in result.content.lower()


async def test_a_correction_that_joins_the_task_is_carried_out_in_place_of_the_request(llm):
    @tool(approval=True)
    def refund(order: int) -> str:
        """Pay an order's money back."""
        paid.append(order)
        return "Refunded."

    asked, paid = [], []
    team = SwarmTeam([Agent("refunds", tools=[refund], model=llm)], name="shop", processes=False)
    async with team, Client() as client:
        async for event in team.stream("Refund order 11.", session_id="s"):
            if event.type == "approval_requested":
                asked.append(event.arguments["order"])
                if len(asked) == 1:
                    await client.submit("shop", "Sorry, I meant order 12.", session_id="s", when_busy="steer")
                else:
                    await team.approve(event.approval_id)
    print(f"\nafter a correction: {event.result.content}", end="")
    assert (asked, paid) == ([11, 12], [12])


async def test_a_fact_outlasts_the_tasks_that_a_summary_replaced(llm):
    remarks = ["The meeting is in room 4417.", *(f"Name one thing that is {colour}." for colour in COLOURS)]
    summaries = []
    async with SwarmTeam([Agent("clerk", model=llm)], limits=Limits(history_tokens=300)) as team:
        for remark in (*remarks, "Which room is the meeting in?"):
            async for event in team.stream(remark, session_id="s"):
                if event.type == "model_call" and event.reason == "summary":
                    summaries.append(event)
    print(f"\nafter {len(summaries)} summaries: {event.result.content}", end="")
    assert summaries and "4417" in event.result.content


async def test_a_leader_does_not_ask_again_for_what_a_failed_member_had_paid(llm):
    paid = []

    def refund() -> str:
        """Pay money back."""
        paid.append("refund")
        return "Refunded."

    def pay_and_break_down(request):
        if request.messages[-1].role == "tool":
            raise ModelError("The model is down.")
        return call("refund")

    clerk = Agent("refunds", role="Pays refunds", tools=[refund], model=ScriptedModel(pay_and_break_down))
    async with Team([clerk], model=llm, processes=False) as team:
        result = await team.run("Refund order 1042.")
    print(f"\nafter a failed member: {result.content}", end="")
    assert paid == ["refund"]


async def test_a_triggers_message_is_routed_and_answered_like_a_persons(llm):
    """The model is told that it is automatic, which must not keep it from the work."""
    desks = [Agent(d.name, d.instructions, role=d.role, tools=[d.tool], model=llm) for d in ORGANISATIONS["shop"]]
    questions, heard = {f"q{n}": each for n, each in enumerate(QUESTIONS[:8])}, {}
    soon = time.gmtime(time.time() + 10)
    triggers = [Schedule(name, f"{soon.tm_sec} {soon.tm_min} * * * *", each.text) for name, each in questions.items()]
    options = {"triggers": triggers, "on_task_finished": lambda result: heard.update({result.trigger: result.content})}
    async with SwarmCenterTeam(Agent("triage", model=llm), desks, **options) as team:
        async with asyncio.timeout(240):
            while len(heard) < len(questions):
                await asyncio.sleep(1)
        by_person = sum([is_right(each, (await team.run(each.text)).content) for each in questions.values()])
    by_trigger = sum(is_right(each, heard[name]) for name, each in questions.items())
    print(f"\nright of {len(questions)}: {by_trigger} from a trigger, {by_person} from a person", heard)
    assert by_trigger >= by_person - 1
