"""Random workflows: writing one, running it with asyncio, and working out all that it could do if left alone.

A program is a tree of tuples, each of which begins with its kind and a name of its own.
"""

import asyncio
import itertools

from teambus import ToolContext
from tests.simulation.effects import bank

LEAVES = [
    "step",
    "step",
    "keyed_step",
    "flaky_step",
    "call",
    "sleep",
    "named_sleep",
    "ask",
    "receive",
    "context",
    "first",
]
BRANCHES = ["sequence", "sequence", "group", "limited_gather", "timeout", "wait_for", "finally", "finally", "except"]
STEPS = ("step", "keyed_step", "flaky_step")


def write(rng):
    numbers = itertools.count()

    def node(depth):
        name = f"order-1/{next(numbers)}"
        if depth == 0 or rng.random() < 0.15:
            return "failing_step" if rng.random() < 0.07 else rng.choice(LEAVES), name, rng.choice([0.5, 2, 20])
        kind = rng.choice(BRANCHES)
        children = 2 if kind in ("sequence", "group", "limited_gather") else 1
        return kind, name, rng.choice([0.5, 2, 20]), *(node(depth - 1) for _ in range(children))

    return "sequence", "order-1/all", 0, node(2), node(rng.choice([1, 3]))


async def pay(name, seen, ctx: ToolContext):
    return await bank.get().pay(name, ctx)


async def pay_by_key(name, seen, ctx: ToolContext):
    return await bank.get().pay(name, ctx, idempotent=True)


async def pay_at_the_third_attempt(name, seen, ctx: ToolContext):
    attempts = bank.get().plans.setdefault(name, [])
    attempts.append(ctx.idempotency_key)
    if len(set(attempts)) > 1:
        bank.get().server.errors.append(f"the attempts at {name} have different keys")
    if len(attempts) < 3:
        raise ConnectionError
    ctx.context["flaky"] = name
    return await bank.get().pay(name, ctx)


async def fail(name, seen):
    raise ConnectionError


async def run(message, ctx):
    """Each step is passed all that the function has seen, so a run that differs from an earlier one fails the task."""
    seen, signals = [], []

    async def step(name, fn=pay, **options):
        if fn is pay and bank.get().plans["every step has a key"]:  # Then few crashes leave anything unknown.
            fn, options = pay_by_key, {"idempotent": True}
        seen.append(await ctx.step(name, fn, name, list(seen), **options))

    async def do(kind, name, seconds, *children):
        match kind:
            case "step":
                await step(name)
            case "keyed_step":
                await step(name, pay_by_key, idempotent=True)
            case "flaky_step":
                await step(name, pay_at_the_third_attempt, retries=3)
            case "failing_step":
                await step(name, fail, retries=1)
            case "call":
                seen.append((await ctx.call(name, "steady", name)).content)
            case "sleep":
                began = asyncio.get_running_loop().time()
                await asyncio.sleep(seconds)
                seen.append(asyncio.get_running_loop().time())
                assert seen[-1] >= began + seconds - 0.001
            case "named_sleep":
                await ctx.sleep(name, seconds)
            case "ask":
                seen.append(await ctx.ask(name, "Well?"))
            case "receive":
                signals.append(await ctx.receive("news"))
                assert signals == list(range(len(signals)))
            case "context":
                seen.append(dict(ctx.context))
            case "first":
                waits = [ctx.sleep(name, 3), asyncio.sleep(seconds), ctx.ask(f"{name}?", "Well?")]
                racers = [asyncio.ensure_future(wait) for wait in waits]
                done, pending = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
                seen.extend(map(racers.index, (*done, *pending)))
                for loser in pending:
                    loser.cancel()
            case "sequence":
                for child in children:
                    await do(*child)
            case "group":
                async with asyncio.TaskGroup() as group:
                    for child in children:
                        group.create_task(do(*child))
            case "limited_gather":
                await one_at_a_time(children)
            case "timeout" | "wait_for":
                try:
                    await (within if kind == "timeout" else asyncio.wait_for)(do(*children[0]), seconds)
                except TimeoutError:
                    await step(f"{name}/late")
                else:
                    await step(f"{name}/in-time")
            case "finally":
                await step(f"{name}/hold")
                try:
                    await do(*children[0])
                finally:
                    await step(f"{name}/release")
            case "except":
                try:
                    await do(*children[0])
                except Exception as error:
                    if "AssertionError" in repr(error):
                        raise
                    await step(f"{name}/handled")
        seen.append(name)

    async def one_at_a_time(children):
        semaphore = asyncio.Semaphore(1)

        async def limited(child):
            async with semaphore:
                await do(*child)

        for outcome in await asyncio.gather(*map(limited, children), return_exceptions=True):
            if outcome:
                raise outcome

    await do(*bank.get().plans["program"])
    return "All done."


async def within(work, seconds):
    async with asyncio.timeout(seconds):
        await work


NOTHING = frozenset()


def outcomes(program, *, steps_can_be_cut, steps_can_be_lost):
    """Every pair of the effects and the ending, "ok", "raised" or "cancelled", that plain asyncio allows.

    A cancel may strike any wait. It strikes a step only if `steps_can_be_cut`, or inside a time limit or a task group.
    """
    kind, name, _, *children = program

    def of(child, *, is_limited=False):
        return outcomes(child, steps_can_be_cut=steps_can_be_cut or is_limited, steps_can_be_lost=steps_can_be_lost)

    def step(suffix):
        return of(("step", f"{name}/{suffix}", 0))

    if not children:
        effects = frozenset([f"{name}/steady" if kind == "call" else name] if kind in (*STEPS, "call") else [])
        runs_code = kind.endswith("step")
        endings = ["cancelled"] if steps_can_be_cut or not runs_code or kind in ("flaky_step", "failing_step") else []
        endings += ["raised"] if steps_can_be_lost and (runs_code or kind == "call") else []
        found = {(effects, "raised" if kind == "failing_step" else "ok")}
        return found | {(maybe, ending) for ending in endings for maybe in (effects, NOTHING)}
    match kind:
        case "sequence":
            return then(of(children[0]), ok=of(children[1]))
        case "group" | "limited_gather":
            is_group = kind == "group"
            found = set()
            branches = (of(child, is_limited=is_group) | {(NOTHING, "cancelled")} for child in children)
            for (one, first), (other, second) in itertools.product(*branches):
                endings = {first, second} - {"ok"}
                found |= {(one | other, ending) for ending in endings or ["ok"]}
                if "raised" in endings and not is_group and steps_can_be_cut:
                    found.add((one | other, "cancelled"))
            return found
        case "timeout" | "wait_for":
            body = of(children[0], is_limited=True)
            timed_out = then({each for each in body if each[1] == "cancelled"}, cancelled=step("late"))
            return then(body, ok=step("in-time")) | timed_out
        case "finally":
            released = {
                (effects | release, ending if released == "ok" else released)
                for effects, ending in of(children[0])
                for release, released in step("release")
            }
            return then(step("hold"), ok=released)
        case "except":
            return then(of(children[0]), raised=step("handled"))


def then(first, **after):
    """Goes on from each outcome of `first` with what follows its ending, if anything does."""
    return {
        (effects | more, last) for effects, ending in first for more, last in after.get(ending, {(NOTHING, ending)})
    }
