"""Holds the conversations with one kind of team. It uses only the public API, so that any release can run it."""

import asyncio
import inspect
import json
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.conversations.dialogues import Dialogue, Json, Made, dialogues, results_for, score
from teambus import Agent, SwarmCenterTeam, SwarmTeam, TaskFailed

MAX_TOKENS = 150
INSTRUCTIONS = "Help the customer. Use your tools for every fact and booking, and answer in a sentence or two."
FRONT_DESK = "Send each request to the right colleague."


class Services:
    """The tools of one conversation, and the calls that were made of them in each turn."""

    def __init__(self, dialogue: Dialogue) -> None:
        self._dialogue = dialogue
        self.made: list[list[Made]] = []

    def tools_of(self, service: Json) -> list[Callable[..., str]]:
        return [self._tool(service, intent) for intent in service["intents"]]

    def _tool(self, service: Json, intent: Json) -> Callable[..., str]:
        def call(**arguments: str) -> str:
            where = service["service_name"], intent["name"]
            results = results_for(self._dialogue, len(self.made) - 1, *where)
            self.made[-1].append(Made(*where, arguments, results))
            return json.dumps(results) if results else "Nothing was found."

        about = {slot["name"]: slot["description"] for slot in service["slots"]}
        defaults = dict.fromkeys(intent["required_slots"], inspect.Parameter.empty)
        defaults |= dict.fromkeys(intent["optional_slots"], "")
        keyword = inspect.Parameter.KEYWORD_ONLY
        call.__name__ = re.sub(r"(?<!^)(?=[A-Z])", "_", intent["name"]).lower()
        call.__doc__ = f"{intent['description']}.\n\nArgs:\n" + "".join(f"    {n}: {about[n]}\n" for n in defaults)
        call.__annotations__ = dict.fromkeys(defaults, str)
        call.__signature__ = inspect.Signature(
            [inspect.Parameter(name, keyword, default=default, annotation=str) for name, default in defaults.items()]
        )
        return call


def desk_name(service: Json) -> str:
    return service["service_name"].partition("_")[0].lower()


def team_of(kind: str, dialogue: Dialogue, services: Services) -> SwarmTeam:
    if kind == "one-agent":
        tools = {tool.__name__: tool for service in dialogue.services for tool in services.tools_of(service)}
        return SwarmTeam([Agent("assistant", INSTRUCTIONS, tools=tools.values())], processes=False)
    desks = [
        Agent(desk_name(service), INSTRUCTIONS, role=service["description"], tools=services.tools_of(service))
        for service in dialogue.services
    ]
    after_worker = {"hub": "return", "hub-relay": "relay"}[kind]
    return SwarmCenterTeam(Agent("triage", FRONT_DESK), desks, after_worker=after_worker, processes=False)


async def converse(kind: str, dialogue: Dialogue) -> Counter[str]:
    """What was said goes to stderr."""
    services, answers, shown = Services(dialogue), [], 0
    async with team_of(kind, dialogue, services) as team:
        for turn in dialogue.turns:
            services.made.append([])
            try:
                answers.append(
                    (await team.run(turn.said, session_id="s", temperature=0, max_tokens=MAX_TOKENS)).content
                )
            except TaskFailed as failed:
                answers.append(f"(failed: {failed.result.error.code})")
            history = await team.session("s").history()
            print(f"{dialogue.id}: {turn.said} (due: {turn.due and turn.due.method})", file=sys.stderr)
            for reply in (message for message in history[shown:] if message.role == "assistant"):
                calls = [(call.name, call.arguments) for call in reply.calls]
                print(f"    {reply.agent_name}: {reply.content!r} {calls or ''}", file=sys.stderr)
            shown = len(history)
    return score(dialogue, services.made, answers)


async def main(kind: str, folder: str, skip: str, count: str) -> None:
    points = [await converse(kind, dialogue) for dialogue in dialogues(Path(folder), int(skip), int(count))]
    print(json.dumps(sum(points, Counter())))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
