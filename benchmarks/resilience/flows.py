"""The workflow that is measured. Its message says what it does, and how much."""

import asyncio

from teambus import FunctionAgent, Limits, Workflow

CALL_BYTES = 20_000


async def echo(text):
    return text


async def flow(message, ctx):
    kind, count = message.split()[0], int(message.split()[1])
    if kind == "sleep":
        return await ctx.sleep("sleep", count)
    if kind == "hang":
        return await ctx.step("hang", asyncio.sleep, 3000)
    if kind == "gather":
        texts = [f"{number} ".ljust(CALL_BYTES, "x") for number in range(count)]
        replies = await asyncio.gather(*(ctx.call(text[:8], "echo", text) for text in texts))
        return str([reply.content for reply in replies] == texts)
    for number in range(count):
        if kind == "steps":
            await ctx.step(f"step {number}", echo, number)
        elif kind == "calls":
            await ctx.call(f"call {number}", "echo", f"number {number}")
        else:
            await ctx.ask(f"ask {number}", "Well?")
    return "Done."


team = Workflow(flow, [FunctionAgent("echo", echo)], name="flows", limits=Limits(transfers=1000))
