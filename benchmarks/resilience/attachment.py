"""What a large attachment costs. The measure yields rows, as in `measures.py`."""

import os
import re
from pathlib import Path

from benchmarks.resilience.rig import running
from teambus import Attachment
from tests.support.commands import descendants
from tests.support.model_server import Calls

SIZE, FOLLOW_UPS = 10_000_000, 10


class Passing:
    """A model that has a leader ask both its members, and notes which agents were sent a large request."""

    def __init__(self):
        self.saw_it = []

    async def reply(self, request):
        system, *messages = request["messages"]
        parts = [part for message in messages if isinstance(message["content"], list) for part in message["content"]]
        if any(len(part.get("file", {}).get("file_data", "")) > SIZE for part in parts):
            self.saw_it.append(re.search(r"Your name is (\w+)", system["content"])[1])
        delegates = "tools" in request and messages[-1]["role"] == "user"
        reply = Calls(("run_member_agents", {"task_description": "Look."})) if delegates else "Done."
        request["messages"] = []  # The server keeps every request.
        return reply


def _megabytes(pid, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


async def attachment():
    """Each process's peak of resident memory, against what it had after tasks with no attachment."""
    async with running(model := Passing(), app="benchmarks.resilience.viewers:team") as rig:
        for _ in range(FOLLOW_UPS):
            await rig.client.run("viewers", "Look.")
        store = await rig.client._link.store()

        async def stored():
            return sum(
                [(await store.info(name)).state["bytes"] for name in (store.names.sessions, store.names.journals)]
            )

        processes = {
            pid: "nats-server" if "nats-server" in name else name
            for pid, name in descendants(os.getpid()).items()
            if re.match(r"teambus |\S*nats-server", name)
        }
        before, stored_before = {pid: _megabytes(pid, "VmRSS") for pid in processes}, await stored()
        await rig.client.run(
            "viewers", "Look.", session_id="s", attachments=[Attachment(b"%PDF-" + os.urandom(SIZE), "application/pdf")]
        )
        for _ in range(FOLLOW_UPS):
            await rig.client.run("viewers", "Look again.", session_id="s")
        added = {
            processes[pid].removeprefix("teambus "): _megabytes(pid, "VmHWM") - then for pid, then in before.items()
        }
        copies = (await stored() - stored_before) / SIZE
    figure = f"{copies:.2f} times its size, for {len(model.saw_it)} requests of {len(set(model.saw_it))} agents"
    yield "A 10 MB attachment in the store, after ten more tasks", figure, "once", copies < 1.1
    figure = ", ".join(f"{name} {megabytes:.0f} MB" for name, megabytes in added.items())
    yield "The memory that it adds, at the peak", figure, "60 MB", max(added.values()) <= 60
