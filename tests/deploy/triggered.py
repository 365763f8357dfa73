"""A team that has every kind of trigger."""

import time
from pathlib import Path

from teambus import FunctionAgent, Schedule, Subscription, SwarmTeam

failed = []


async def answer(message, ctx):
    if message == "order":
        await ctx.submit("follow-up", start_at=time.time() + 0.5)
        await ctx.submit("elsewhere", session_id="elsewhere")
    return message


def hear(result):
    if result.content == "later" and not failed:
        failed.append(result)
        raise ConnectionError
    with Path("heard").open("a") as file:
        print(result.content, file=file)


clerk = FunctionAgent("clerk", answer)
triggers = [Schedule("tick", "* * * * * *", "tick"), Subscription("delayed", "orders.delayed")]
team = SwarmTeam([clerk], triggers=triggers, on_task_finished=hear)
