"""The simulation's agents and teams. Each asks for a payment once, so the bank sees one twice only if teambus errs."""

import asyncio
import contextlib
import re
from decimal import Decimal

from teambus import (
    Completion,
    Limits,
    MemberFailed,
    Model,
    ModelError,
    OutcomeUnknown,
    ToolContext,
    Transfer,
    tool,
)
from teambus_protocol.schema.messages import AssistantMessage, ToolMessage, UserMessage
from teambus_protocol.schema.teams import Member, TeamSpec
from teambus_worker.agent import summary
from teambus_worker.agent.function_agent import CodeAgent
from teambus_worker.agent.model_agent import ModelAgent
from teambus_worker.workflow.leader import WorkflowLeader
from tests.simulation import programs
from tests.simulation.effects import bank

DEADLINE = 60
LIMITS = Limits(deadline=DEADLINE, transfers=12, model_calls=40, history=30, repeats=None, history_tokens=500)
WITH_MODELS = ("triage", "leader", "a", "b", "renamed")
ORDER = re.compile(r"order-[\w/-]+")


async def pay(order: str, ctx: ToolContext):
    if bank.get().refuses():
        raise RuntimeError("The bank is closed.")
    return await bank.get().pay(order, ctx)


@tool(idempotent=True)
async def pay_by_key(order: str, ctx: ToolContext):
    return await bank.get().pay(order, ctx, idempotent=True)


@tool(approval=True, approval_timeout=40)
async def pay_if_approved(order: str, ctx: ToolContext):
    return await bank.get().pay(order, ctx)


@tool(timeout=10)
async def pay_in_a_hurry(order: str, ctx: ToolContext):
    return await bank.get().pay(order, ctx)


async def pay_and_keep_a_decimal(order: str, ctx: ToolContext):
    ctx.context["total"] = Decimal(1)
    return await bank.get().pay(order, ctx)


TOOLS = [pay, pay_by_key, pay_if_approved, pay_in_a_hurry, pay_and_keep_a_decimal]


def plan_for(order, make):
    """The same for an order however often it is asked for."""
    plans = bank.get().plans
    if order not in plans:
        plans[order] = make(bank.get().rng)
    return plans[order]


class Obedient(Model):
    """Makes each call of its plan once, and again only if it is told that the call failed or was not run."""

    async def complete(self, request, text):
        await bank.get().take_time()
        if bank.get().refuses():
            raise ModelError("The model is down.")
        mentioned = dict.fromkeys(re.findall(r"order-\d+", " ".join(message.content for message in request.messages)))
        if request.system == summary.INSTRUCTIONS:
            return Completion(f"They asked for {' '.join(mentioned)}.")
        bank.get().prompts.append(request)
        told = results_by_call(request.transcript)
        for order in unanswered_orders(request.messages):
            name = f"{order}/{request.agent_name}"
            for calls in plan_for(name, lambda rng, name=name: self.plan(rng, name, request)):
                if to_make := [call for call in calls if is_still_to_do(call, told, request, order)]:
                    return Completion(calls=to_make)
        return Completion("All done.")

    def plan(self, rng, name, request):
        """A list of replies, each a list of calls."""
        replies = []
        for reply in range(rng.choice([0, 1, 1, 2])):
            orders = [f"{name}/{reply}-{call}" for call in range(rng.choice([1, 1, 2]))]
            replies.append([(rng.choice(TOOLS).__name__, {"order": order}) for order in orders])
        if rng.random() < 0.15:
            replies.append([("ask_user", {"question": f"{name}?"})])
        if request.routes and (request.agent_name in ("triage", "leader")):
            routes = rng.sample(request.routes, min(rng.choice([1, 2]), len(request.routes)))
            if "task_description" in routes[0].arguments:
                calls = [(each.tool, each.arguments | {"task_description": f"{name}/{each.id}"}) for each in routes]
            else:
                calls = [(routes[0].tool, routes[0].arguments)]
            replies.insert(rng.randint(0, len(replies)) if "task_description" in calls[0][1] else len(replies), calls)
        return replies


def unanswered_orders(messages):
    """Requests with no reply between them reach a model as one message, and it acts on them all."""
    end = max(at for at, message in enumerate(messages) if type(message) is UserMessage)
    start = end
    while start and isinstance(messages[start - 1], UserMessage):
        start -= 1
    requests = [message for message in messages[start : end + 1] if type(message) is UserMessage]
    return [ORDER.search(request.content)[0] for request in requests]


def results_by_call(transcript):
    """Calls without an order in their arguments count only for the last request."""
    calls, told = {}, {}
    for message in transcript:
        if isinstance(message, AssistantMessage):
            calls |= {call.id: (call.name, str(call.arguments)) for call in message.calls}
        elif isinstance(message, ToolMessage):
            told.setdefault(calls[message.call_id], []).append(message)
        else:
            told = {call: results for call, results in told.items() if "order-" in call[1]}
    return told


def is_still_to_do(call, told, request, order):
    name, arguments = call
    if all(spec.name != name for spec in request.tools):
        return False
    results = told.get((name, str(arguments)), [])
    if not name.startswith("pay"):
        return not results
    may_have_paid = any(not result.error or re.search("unknown|may or may not", result.content) for result in results)
    return not may_have_paid and len(results) < 2


def clerk(name, *, idempotent=False, then=None):
    async def fn(message, ctx):
        if not idempotent and bank.get().refuses():
            raise RuntimeError("The bank is closed.")
        receipt = await bank.get().pay(f"{ORDER.search(message)[0]}/{name}", ctx, idempotent=idempotent)
        if plan_for(f"{message} decimal", lambda rng: rng.random() < 0.2):
            ctx.context["total"] = Decimal(1)
        return Transfer(then) if then else receipt

    return CodeAgent(name, fn, idempotent=idempotent)


async def steady(message, ctx):
    return await bank.get().pay(f"{message}/steady", ctx)


def workflow(members):
    def plan(rng):
        kinds = ["pay", "pay", "pay_by_key", "decimal", "ask", "sleep", "hold", "race", *members]
        return [(rng.sample(kinds, rng.choice([1, 1, 2, 3])), rng.random() < 0.5) for _ in range(rng.randint(1, 3))]

    async def branch(ctx, kind, name, *, goes_on):
        with contextlib.suppress(*(OutcomeUnknown, MemberFailed) if goes_on else ()):
            match kind:
                case "pay" | "decimal":
                    await ctx.step(name, pay if kind == "pay" else pay_and_keep_a_decimal, name)
                case "pay_by_key":
                    await ctx.step(name, pay_by_key, name, idempotent=True)
                case "ask":
                    await ctx.ask(name, f"{name}?")
                case "sleep":
                    await ctx.sleep(name, 20)
                case "hold":
                    try:
                        await ctx.ask(name, f"{name}?")
                    finally:
                        await ctx.step(f"{name}/release", pay, f"{name}/release")
                case "race":
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(ctx.call(name, members[-1], name), 10)
                case member:
                    await ctx.call(name, member, name)

    async def fn(message, ctx):
        order = f"{ORDER.search(message)[0]}/flow"
        for stage, (kinds, goes_on) in enumerate(plan_for(order, plan)):
            names = [f"{order}/{stage}-{number}" for number in range(len(kinds))]
            await asyncio.gather(*(branch(ctx, *each, goes_on=goes_on) for each in zip(kinds, names, strict=True)))
        return "All done."

    return WorkflowLeader(fn, {})


def agents():
    """By queue."""
    return {name: ModelAgent(name, model=Obedient(), tools=TOOLS, ask_user=True) for name in WITH_MODELS} | {
        "clerk": clerk("clerk"),
        "keyed": clerk("keyed", idempotent=True),
        "steady": CodeAgent("steady", steady),
        "passer": clerk("passer", then="b"),
        "random_flow": WorkflowLeader(programs.run, {}),
        "small_flow": workflow(["a", "clerk"]),
        "big_flow": workflow(["a", "keyed", "crew", "flow"]),
    }


def member(name):
    return Member(name, name, name, steerable=name in WITH_MODELS)


def team(kind, first, *others, **options):
    members = [each if isinstance(each, Member) else member(each) for each in (first, *others)]
    if kind == "workflow":
        members[0] = Member("leader", "leader", first)
    has_leader = kind not in ("hub", "swarm")
    return TeamSpec("team", kind, tuple(members), limits=LIMITS, has_leader=has_leader, **options)


def nested(name, spec):
    return Member(name, name, team=spec)


HUB = team("hub", "triage", "a", "b", "clerk", "keyed")
CREW = team("coordinate", "leader", "a", "clerk")
FLOW = team("workflow", "small_flow", "a", "clerk")
TEAMS = [
    HUB,
    team("hub", "triage", "a", "b", "passer"),
    team("swarm", "clerk"),
    team("swarm", "keyed"),
    team("route", "leader", "a", "clerk", nested("flow", FLOW)),
    team("coordinate", "leader", "a", "keyed", nested("hub", HUB), nested("flow", FLOW)),
    team("coordinate", "leader", "a", "clerk", nested("flow", FLOW), member_timeout=20),
    FLOW,
    team("workflow", "big_flow", "a", "keyed", nested("crew", CREW), nested("flow", FLOW)),
]
