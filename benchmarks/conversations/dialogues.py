"""Conversations from Schema-Guided Dialogue (Rastogi et al. 2020), and how a team's part in one is scored.

The user's turns are sent as they were written, whatever the team has answered. A service is a desk, and an intent is a
tool, which returns what the real service returned in that conversation.
"""

import json
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

FILES = (8, 9, 10, 11, 12, 13, 14, 16, 19, 20)
"""Of the `dev` split. Their conversations each use several services."""
RESULTS_SHOWN = 2
Json = dict[str, Any]


class DueCall(NamedTuple):
    service: str
    method: str
    arguments: dict[str, set[str]]
    """The required ones, each in every form that the conversation has for its value."""
    results: list[Json]


class Turn(NamedTuple):
    said: str
    due: DueCall | None


class Dialogue(NamedTuple):
    id: str
    services: list[Json]
    turns: list[Turn]


class Made(NamedTuple):
    """A call that the team made."""

    service: str
    method: str
    arguments: Json
    results: list[Json]


def dialogues(folder: Path, skip: int, count: int) -> list[Dialogue]:
    """Those at these places in one fixed shuffle."""
    schemas = {service["service_name"]: service for service in json.loads((folder / "schema.json").read_text())}
    found = [each for number in FILES for each in json.loads((folder / f"dialogues_{number:03}.json").read_text())]
    random.Random(0).shuffle(found)
    return [
        Dialogue(each["dialogue_id"], [schemas[name] for name in each["services"]], list(_turns(each, schemas)))
        for each in found[skip : skip + count]
    ]


def _turns(dialogue: Json, schemas: dict[str, Json]) -> Iterator[Turn]:
    forms: dict[str, set[str]] = {}
    for action in (action for turn in dialogue["turns"] for frame in turn["frames"] for action in frame["actions"]):
        for canonical, said in zip(action["canonical_values"], action["values"], strict=True):
            forms.setdefault(canonical, set()).add(said)
    for user, system in zip(dialogue["turns"][::2], dialogue["turns"][1::2], strict=True):
        due = None
        if call := (frame := system["frames"][0]).get("service_call"):
            intent = next(each for each in schemas[frame["service"]]["intents"] if each["name"] == call["method"])
            given = {name: call["parameters"][name] for name in intent["required_slots"]}
            arguments = {name: {value, *forms.get(value, ())} for name, value in given.items()}
            due = DueCall(frame["service"], call["method"], arguments, frame["service_results"][:RESULTS_SHOWN])
        yield Turn(user["utterance"], due)


def results_for(dialogue: Dialogue, turn: int, service: str, method: str) -> list[Json]:
    """Those of the next such call that is due, or else of the last."""
    calls = [(n, each.due) for n, each in enumerate(dialogue.turns) if each.due and each.due[:2] == (service, method)]
    return next((due.results for n, due in calls if n >= turn), calls[-1][1].results if calls else [])


def score(dialogue: Dialogue, made: list[list[Made]], answers: list[str]) -> Counter[str]:
    """`made` and `answers` are by turn.

    The real system often asked the user to confirm first, so a call counts in any turn since the last one was due.
    """
    points, since = Counter[str](turns=len(answers)), 0
    for number, turn in enumerate(dialogue.turns):
        points["repeats"] += number > 0 and answers[number] == answers[number - 1]
        if due := turn.due:
            calls = [(call, answers[n]) for n in range(since, number + 1) for call in made[n] if call[:2] == due[:2]]
            points["due"] += 1
            points["called"] += bool(calls)
            points["with_arguments"] += any(_has_arguments(call, due) for call, _ in calls)
            points["told"] += any(_tells(answer, call) for call, answer in calls)
            since = number + 1
    return points


def _has_arguments(call: Made, due: DueCall) -> bool:
    given = {name: str(value).casefold() for name, value in call.arguments.items()}
    return all(any(form.casefold() in given.get(name, "") for form in forms) for name, forms in due.arguments.items())


def _tells(answer: str, call: Made) -> bool:
    """Whether the answer holds a value that came from the tool, and was not given to it."""
    given = str(call.arguments).casefold()
    values = (value.casefold() for result in call.results for value in result.values())
    news = [value for value in values if len(value) > 1 and value not in ("true", "false") and value not in given]
    return any(value in answer.casefold() for value in news)
