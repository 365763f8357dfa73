"""The model. Each reply holds a nonce of its own, so the records show which replies were ever built upon."""

import asyncio
import random
import re
import time
import uuid

from tests.chaos import steering, usage
from tests.chaos.plan import crowd_of
from tests.chaos.records import mended, note
from tests.support.model_server import Calls, failure

NONCE = re.compile(r"n[0-9a-f]{12}")
OVERLOAD_SECONDS = 30
SLOTS_IN_OVERLOAD = 2
REFUSAL = failure(400, "content_filter")
"""In known words, since a refusal in others might be an overflow, and is sent again without the earlier tasks."""


class Model:
    """It fails as a fault tells it to. When a crowd of tasks arrives, it is also slow for a while."""

    def __init__(self, folder):
        self._folder, self._crowds, self._slow_until = folder, set(), 0
        self._slots = asyncio.Semaphore(SLOTS_IN_OVERLOAD)
        self.failures, self.answered = [], set()
        """Each failure is a reply, and the share of requests that get it."""

    async def reply(self, request):
        for refusal, share in list(self.failures):
            if random.random() < share:
                return refusal
        if request["messages"][0]["content"].startswith("You write the summary"):
            usage.note_served(self._folder, request)
            await asyncio.sleep(random.uniform(0.02, 0.3))
            return _summary(request)
        if steering.MESSAGE.search(str(request["messages"])):
            usage.note_served(self._folder, request)
            reply = steering.reply(self._folder, request)
            await asyncio.sleep(random.uniform(0.02, 0.3))
            return reply
        if "<" not in str(request["messages"]):
            return "OK"  # A worker asks whether the server is well.
        task, nonce, reply = _answer(self._folder, request)
        if reply is not REFUSAL:
            usage.note_served(self._folder, request)
        if (crowd := crowd_of(task)) and crowd not in self._crowds:
            self._crowds.add(crowd)
            self._slow_until = time.time() + OVERLOAD_SECONDS
            note("overload", self._folder, crowd=crowd, until=self._slow_until)
        seconds = random.Random(nonce).uniform(0.02, 0.3)
        async with self._slots:
            await asyncio.sleep(seconds if (is_slow := time.time() < self._slow_until) else 0)
        await asyncio.sleep(0 if is_slow else seconds)
        self.answered.add(request["model"])
        return reply


def _summary(request):
    """It names each task that it is given, so the checks on a later request's history hold for it too."""
    named = re.findall(r"<s\d+\.\d+>|book chat\d+\.\d+", request["messages"][1]["content"])
    return f"They asked {' '.join(dict.fromkeys(named))}"


def _answer(folder, request):
    agent, pid, messages = request["model"], request["user"], request["messages"]
    start = max(at for at, message in enumerate(messages) if message["role"] == "user")
    order = re.findall(r"(?m)^<.*", messages[start]["content"])[-1]  # A colleague's words may follow it.
    task = order.split()[0].strip("<>")
    results = [message["content"] for message in messages[start:] if message["role"] == "tool"]
    nonce = f"n{uuid.uuid4().hex[:12]}"
    asked = " ".join(message["content"] for message in messages if message["role"] == "user")
    note(
        "model",
        folder,
        pid=int(pid),
        agent=agent,
        task=task,
        step=len(results),
        nonce=nonce,
        builds_on=NONCE.findall(str(messages[start:])),
        history=re.findall(r"<(\S+)>", asked),
    )
    if order.endswith(" !") and agent in ("triage", "leader") and results and not mended(task, folder).exists():
        return task, nonce, REFUSAL
    return task, nonce, _reply(agent, order, results, nonce)


def _reply(agent, order, results, nonce):
    task, tools = order.split()[0].strip("<>"), order.removesuffix(" !").split()[1:]
    if agent == "triage" and not results:
        return Calls(("transfer_to_clerk", {}), content=nonce)
    if agent == "leader" and not results:
        calls = (
            ("transfer_task_to_member", {"member_id": id, "task_description": order}) for id in ("clerk", "auditor")
        )
        return Calls(*calls, content=nonce)
    # Triage's one result is a report of what the clerk did.
    done = re.findall(r"and got: (.*)", results[0]) if agent == "triage" else results
    wanted = {"clerk": tools, "auditor": ["lookup"]}.get(agent, [])
    if len(done) < len(wanted):
        arguments = {"question": nonce} if wanted[len(done)] == "ask_user" else {"task": task, "nonce": nonce}
        return Calls((wanted[len(done)], arguments))
    return f"{task} {nonce} [{'; '.join(map(_short, done))}]"


def _short(result):
    words = {"A crash": "unknown", "Error: A person": "denied", "Error: Nobody": "expired"}
    return next((word for start, word in words.items() if result.startswith(start)), result)
