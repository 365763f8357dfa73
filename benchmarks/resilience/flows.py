"""The workflow that is measured. Its message says what it does, and how much."""

from teambus import FunctionAgent, Limits, Workflow


async def echo(text):
    return text


async def flow(message, ctx):
    kind, count = message.split()[0], int(message.split()[1])
    if kind == "sleep":
        return await ctx.sleep("sleep", count)
    for number in range(count):
        if kind == "steps":
            await ctx.step(f"step {number}", echo, number)
        elif kind == "calls":
            await ctx.call(f"call {number}", "echo", f"number {number}")
        else:
            await ctx.ask(f"ask {number}", "Well?")
    return "Done."


team = Workflow(flow, [FunctionAgent("echo", echo)], name="flows", limits=Limits(transfers=1000))
