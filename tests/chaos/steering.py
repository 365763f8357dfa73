"""Chats in which the user corrects a task while it runs: their plan, their model, and their checks.

A message is "book ID". The clerk books the latest one that it is shown, and an answer lists all that it was shown.
"""

import random
import re
import uuid
from collections import Counter
from typing import NamedTuple

from tests.chaos.records import note
from tests.support.model_server import Calls

TASKS_PER_CHAT = 12
MESSAGE = re.compile(r"book (chat\d+\.\d+)")


class Chat(NamedTuple):
    team: str
    session: str
    pauses: tuple[float, ...]
    """Before each message."""
    share: float
    """Of the run, after which it begins."""

    @property
    def ids(self):
        return [f"{self.session}.{number}" for number in range(len(self.pauses))]


def chats(seed, tasks):
    rng, count = random.Random(f"chats {seed}"), tasks // TASKS_PER_CHAT
    return [
        Chat(rng.choice(["swarm", "panel"]), f"chat{n}", (0, rng.uniform(0, 1.2), rng.uniform(0, 1.2)), n / count)
        for n in range(count)
    ]


def reply(folder, request):
    agent, messages, nonce = request["model"], request["messages"], f"b{uuid.uuid4().hex[:12]}"
    seen = [id for message in messages if message["role"] == "user" for id in MESSAGE.findall(message["content"])]
    note("chat_model", folder, agent=agent, nonce=nonce, seen=seen)
    if messages[-1]["role"] == "tool":
        return f"heard {' '.join(seen)}"
    if agent == "triage":
        return Calls(("transfer_to_clerk", {}))
    if agent == "leader":
        return Calls(("transfer_task_to_member", {"member_id": "clerk", "task_description": f"book {seen[-1]}"}))
    return Calls(("book", {"message": seen[-1], "nonce": nonce}))


def was_harmed(chat, run):
    """Whether lost writes have ended or removed any of its work."""
    told = [row["result"] for row in run.rows["chat_result"] if row["message"] in chat.ids]
    is_whole = all(each["status"] == "done" and run.stored.get(each["task_id"]) == each for each in told)
    return not (is_whole and run.accepted_at.keys() >= set(chat.ids)) and run.was_near_a_loss(chat.ids)


def violations(chats, run):
    """Of guarantee 14, and of the promise that no call begins once a message is there."""
    results = {row["message"]: row["result"] for row in run.rows["chat_result"]}
    calls = {row["nonce"]: row for row in run.rows["chat_model"]}
    taken = Counter(
        e.get("message_id", e["task_id"]) for e in run.events if e["type"] in ("task_joined", "task_started")
    )
    bookings = Counter(row["nonce"] for row in run.rows["booking"])
    yield from (f"the booking {nonce} ran {count} times" for nonce, count in bookings.items() if count > 1)
    yield from (f"{id} was taken {count} times" for id, count in taken.items() if count > 1)
    for chat in chats:
        yield from (f"{id} is stuck" for id in chat.ids if id not in results)
        if not results.keys() >= set(chat.ids) or was_harmed(chat, run):
            continue
        for id in chat.ids:
            if not taken[id] or results[id]["status"] != "done" or id not in results[id]["content"].split():
                yield f"{id} got no answer of its own: {results[id]}"
        for call in (call for call in calls.values() if call["seen"][-1] in chat.ids):
            if call["agent"] != "clerk" and len(set(call["seen"])) < len(call["seen"]):
                yield f"{call['agent']} was shown a message twice: {call['seen']}"
            # A message that the store has lost is sent again, and may then come after one that was written later.
            booked_at = run.accepted_at[call["seen"][-1]]
            if bookings[call["nonce"]] and any(booked_at < run.accepted_at[id] < call["at"] for id in chat.ids):
                yield f"{call['seen'][-1]} was booked by a model that was asked after its correction had come"
