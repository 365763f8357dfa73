"""A model for long conversations, behind the strict server. It summarises by copying every fact that it is shown.

A request is words such as "lookup:7", which has the desk fetch a long record, or "recall:locker". A fact is a word
such as "fact-4417". An answer holds the last tool's result if that is a recall's, and is otherwise "Noted" and filler.
"""

import re

from teambus import Agent, Limits, OpenAIChat, SwarmCenterTeam, SwarmTeam
from tests.support.model_server import Calls

FILLER = "There is nothing more to add to that for now. " * 4
FACT = re.compile(r"fact-\d+")


def record_of(number):
    return f"Record {number} begins. {'x' * 2000} middle-{number} {'y' * 2000} Record {number} ends."


async def lookup(number: int) -> str:
    return record_of(number)


def is_for_a_summary(body):
    return body["messages"][0]["content"].startswith("You write the summary")


def text_of(body):
    return "\n".join(str(message["content"]) for message in body["messages"])


def tools_of(body):
    return [tool["function"]["name"] for tool in body.get("tools", ())]


def reply(body):
    if is_for_a_summary(body):
        return f"Summary by {body['model']}: " + " ".join(dict.fromkeys(FACT.findall(text_of(body))))
    messages, tools = body["messages"], tools_of(body)
    last = messages[-1]
    if last["role"] == "tool":
        was_recalled = messages[-2]["tool_calls"][0]["function"]["name"].startswith("recall")
        return last["content"] if was_recalled else f"Noted. {FILLER}"
    request = last["content"].rpartition("\n")[2]
    if "transfer_to_desk" in tools:
        return Calls(("transfer_to_desk", {}))
    if "forward_task_to_member" in tools:
        return Calls(("forward_task_to_member", {"member_id": "desk"}))
    if found := re.search(r"lookup:(\d+)", request):
        return Calls(("lookup", {"number": int(found[1])}))
    if found := re.search(r"(recall\w*):(.+)", request):
        return Calls((found[1], {"query": found[2]}))
    return f"Noted. {FILLER}"


def agent(server, name="desk", tools=(lookup,), **model_options):
    return Agent(name, model=OpenAIChat(name, base_url=server.url, **model_options), tools=tools)


def alone(desk, tokens=1000, *, history=400, **options):
    return SwarmTeam([desk], limits=Limits(history=history, history_tokens=tokens), **{"processes": False} | options)


def hub(server, tokens=1000, *, history=400, **options):
    limits = Limits(history=history, history_tokens=tokens)
    return SwarmCenterTeam(agent(server, "triage", ()), [agent(server)], limits=limits, processes=False, **options)


async def chat(team, *messages, session_id="s"):
    return [await team.run(message, session_id=session_id) for message in messages]


def small_talk(count):
    return [f"Remark {number}. {FILLER}" for number in range(count)]
