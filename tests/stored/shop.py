"""A workflow that does what its message says, for stores that are written by one release and opened by another.

"lookup:a sleep:20 clerk:b+ask:c" runs a step, sleeps, and then has the clerk work while it asks a question.
"""

import asyncio

from teambus import FunctionAgent, Limits, OutcomeUnknown, SwarmTeam, Team, ToolContext, Workflow
from teambus.testing import ScriptedModel, call
from tests.support import desk

TEN_YEARS = Limits(deadline=10 * 365 * 86400)


async def count_bytes(message: str, ctx: ToolContext):
    files = (await ctx.history())[-1].attachments
    return await desk.hold(message) + "".join(f", {file.name} has {len(file.data)} bytes" for file in files)


async def run(ctx, order):
    verb, tag = order.split(":")
    match verb:
        case "lookup" | "hold" | "redo":
            try:
                return await ctx.step(order, getattr(desk, verb), tag, idempotent=verb == "redo")
            except OutcomeUnknown:
                return f"{tag} is unknown"
        case "sleep":
            return await ctx.sleep(order, int(tag)) or "slept"
        case "ask":
            return await ctx.ask(order, f"{tag}?")
    return (await ctx.call(order, verb, tag)).content


async def work(message, ctx):
    results = []
    for stage in message.split():
        results += await asyncio.gather(*(run(ctx, order) for order in stage.split("+")))
    return " | ".join(results)


def lead(request):
    """Gives the first word of the request to one member, and the second to another."""
    message, since = desk.this_task(request)
    if not since:
        tasks = zip(("first", "second"), message.split(), strict=True)
        return [call("transfer_task_to_member", member_id=id, task_description=task) for id, task in tasks]
    return " | ".join(result.content for result in since if result.role == "tool")


members = [FunctionAgent("clerk", count_bytes), FunctionAgent("keyed", desk.redo, idempotent=True)]
teams = {
    "shop": Workflow(work, members=members, name="shop", limits=TEN_YEARS, processes=False),
    "desk": desk.desk(limits=TEN_YEARS, processes=False),
    "till": SwarmTeam([members[1]], name="till", limits=TEN_YEARS, processes=False),
    "crew": Team(
        [desk.worker("first"), desk.worker("second")],
        mode="coordinate",
        model=ScriptedModel(lead),
        name="crew",
        limits=TEN_YEARS,
        processes=False,
    ),
}


async def serve():
    async with teams["shop"], teams["desk"], teams["till"], teams["crew"]:
        print("ready", flush=True)
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(serve())
