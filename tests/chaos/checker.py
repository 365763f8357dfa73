"""Judges a run by the records of the model server, the tools and the client. It imports nothing of teambus.

Of teambus's own data it reads only the exported events, to count each task's results.
"""

import re
from collections import Counter, defaultdict
from itertools import pairwise

from tests.chaos import replays, steering, triggers, usage

NONCE = re.compile(r"n[0-9a-f]{12}")
TOLD_OF_LOSS = re.compile("lost its latest writes|restored from a copy|'code': 'lost'|a retry might repeat a call")
LOSS_REACHES_BACK = 30
"""Seconds before a fault, in which a task may have made the writes that it loses."""


class Run:
    def __init__(self, sessions, chats, records, events, rejections, orphans, counted_tokens, trigger_events, replayed):
        self.replayed = replayed
        self.chats, self.counted_tokens, self.trigger_events = chats, counted_tokens, trigger_events
        self.sessions, self.events, self.rejections, self.orphans = sessions, events, rejections, orphans
        self.tasks = {task.id: task for tasks in sessions for task in tasks}
        self.rows = defaultdict(list)
        for row in records:
            self.rows[row["what"]].append(row)
        self.results = {row["task"]: row["result"] for row in self.rows["result"]}
        self._times = defaultdict(list)
        for row in self.rows["submitting"] + self.rows["result"] + self.rows["chat_result"]:
            self._times[row["task"]].append(row["at"])
        self.calls = {row["nonce"]: row for row in self.rows["model"]}
        self.first_used = {}
        """When each reply was first built upon, which proves that it had been stored."""
        for row in sorted(records, key=lambda row: row["at"]):
            used = {
                "model": row.get("builds_on"),
                "tool": [row.get("nonce")],
                "result": NONCE.findall(str(row.get("result"))),
            }
            for nonce in used.get(row["what"], ()):
                self.first_used.setdefault(nonce, row["at"])
        self.stored = {event["task_id"]: event["result"] for event in events if event["type"] == "task_finished"}
        self.accepted_at = {event["task_id"]: event["at"] for event in events if event["type"] == "task_accepted"}
        self.losses = [fault for fault in self.rows["fault"] if fault["kind"] in ("lose writes", "restore")]
        self.harmed = {id for id in self.tasks if self.losses and self._is_harmed(id)}
        """The tasks that lost writes have ended or removed, or that were told of a restore."""
        self._told_of_restore = self.harmed & {
            id.partition("~")[0] for id, result in self.stored.items() if "restored from a copy" in str(result)
        }
        self._submitted_anew = set(self._tasks_submitted_anew())
        self.harmed |= self._submitted_anew

    def _tasks_submitted_anew(self):
        """A new client checks that a task is still stored before it repeats it, and a loss can come between the two."""
        submitted_at = {event["task_id"]: event["submitted_at"] for event in self.events if "submitted_at" in event}
        for row in self.rows["accepted"]:
            again = submitted_at.get(row["task"], 0)
            if any(row["at"] < again and row["at"] < loss["at"] < again + 5 for loss in self.losses):
                yield row["task"]

    def _is_harmed(self, id):
        ids = [id, f"{id}~1"] if self.tasks[id].fails else [id]
        results = [*map(self.stored.get, ids), self.results.get(id, {})]
        return None in results or any(TOLD_OF_LOSS.search(str(result)) for result in results)

    def violations(self):
        checks = {
            2: self._one_result,
            3: lambda: [*self._no_repeats(), *self._workflow_steps()],
            4: self._tools,
            5: self._order,
            6: self._fence,
            7: self._nothing_stuck,
            8: self._usable,
            10: self._overload_and_outages,
            12: self._losses,
            14: lambda: [*steering.violations(self.chats, self), *triggers.violations(self)],
        }
        found = [f"guarantee {number}: {problem}" for number, check in checks.items() for problem in check()]
        found += (f"replay: {problem}" for problem in replays.violations(self))
        return found + [f"usage: {problem}" for problem in usage.violations(self)]

    def _one_result(self):
        stored = Counter(event["task_id"] for event in self.events if event["type"] == "task_finished")
        ids = [*self.tasks, *(f"{id}~1" for id, task in self.tasks.items() if task.fails)]
        yield from (
            f"{id} has {stored[id]} stored results"
            for id in ids
            if stored[id] > 1 or not (stored[id] or id.partition("~")[0] in self.harmed)
        )
        # A client that starts again retries again, which makes a new task only if a loss has ended the first retry.
        corrections = {id for chat in self.chats for id in chat.ids}
        later = {id for id in stored if id.partition("~")[0] in self.harmed and f"{id.partition('~')[0]}~1" in ids}
        yield from (f"{id} was never planned" for id in stored.keys() - set(ids) - later - corrections)
        first = {}
        for result in (row["result"] for row in self.rows["result"] + self.events if "result" in row):
            if (
                first.setdefault(result["task_id"], result) != result
                and result["task_id"].partition("~")[0] not in self.harmed
            ):
                yield f"{result['task_id']} gave two results"

    def _was_decided_again(self, id):
        """A task that waited in a restored copy goes on when a person decides again, and says that it may repeat."""
        return id in self._told_of_restore or id in self._submitted_anew

    def was_near_a_loss(self, ids):
        return self.is_near_a_loss([at for id in ids for at in self._times[id]])

    def is_near_a_loss(self, times):
        return bool(times) and any(
            min(times) - 5 < f["at"] and f["began"] - LOSS_REACHES_BACK < max(times) for f in self.losses
        )

    def _losses(self):
        """Only a task that was under way may be harmed, and one that is still stored tells of each of its calls."""
        for id in self.harmed & self.results.keys():
            if not self.was_near_a_loss([id]):
                yield f"{id} was harmed with no loss near it"
        told = {
            event["arguments"].get("nonce")
            for event in self.events
            if event["type"] == "tool_call" and event.get("arguments")
        }
        for row in self.rows["tool"]:
            result = self.stored.get(row["real_task"])
            if row["task"] in self._submitted_anew:
                continue
            if result and row["nonce"] not in told and "outcome_unknown" not in str(result["warnings"]):
                yield f"{row['name']} of {row['task']} ran, and its task tells neither of that nor of any doubt"

    def _steps(self):
        steps = defaultdict(list)
        for row in self.rows["model"]:
            if not self._was_decided_again(row["task"]):
                steps[row["task"], row["agent"], row["step"]].append(row)
        return steps.items()

    def _no_repeats(self):
        for step, calls in self._steps():
            stored_at = min(
                (self.first_used[call["nonce"]] for call in calls if call["nonce"] in self.first_used), default=None
            )
            for call in calls:
                # A process that is frozen on the point of sending a request sends it on waking: it was in flight.
                if stored_at and call["at"] > stored_at and not self._just_thawed(call):
                    yield f"model call {step} was made again after it was stored"

    def _workflow_steps(self):
        runs, used = defaultdict(list), {}
        for row in sorted(self.rows["step"] + self.rows["result"], key=lambda row: row["at"]):
            for value in row.get("built_on") or row.get("result", {}).get("content", "").split():
                used.setdefault(value, row["at"])
            if row["what"] == "step" and not self._was_decided_again(row["task"]):
                runs[row["task"], row["name"]].append(row)
        for (task, name), rows in runs.items():
            stored = [row for row in rows if row["value"] in used]
            late = [
                row for row in rows if stored and row["at"] > used[stored[0]["value"]] and not self._just_thawed(row)
            ]
            if late or len(stored) > 1 or (name == "pay" and len(rows) > 1):
                yield f"the step {name} of {task} ran again"
            if name == "file" and rows[0]["at"] < runs[task, "look"][0]["at"] + 0.5:
                yield f"{task} did not sleep"
        wakes = Counter(event["task_id"] for event in self.events if event["type"] == "sleep_ended")
        yield from (f"{id} woke {count} times" for id, count in wakes.items() if count > 1)

    def _just_thawed(self, row):
        return any(
            f["kind"] == "freeze" and f["pid"] == row["pid"] and -0.1 < row["at"] - f["at"] < 1
            for f in self.rows["fault"]
        )

    def _tools(self):
        runs, finished = defaultdict(list), {row["nonce"] for row in self.rows["tool_done"]}
        decided = {row["nonce"] for row in self.rows["decided"] if self.tasks[row["task"]].approved}
        for row in self.rows["tool"]:
            runs[row["task"], self.calls[row["nonce"]]["agent"], self.calls[row["nonce"]]["step"]].append(row)
            if row["name"] in ("refund", "expire") and row["nonce"] not in decided:
                yield f"{row['name']} of {row['task']} ran without approval"
        for step, rows in runs.items():
            if self._was_decided_again(step[0]):
                continue
            if len(rows) > 1 and rows[0]["name"] != "lookup":
                yield f"{rows[0]['name']} at {step} ran {len(rows)} times"
            if len({row["key"] for row in rows}) > 1:
                yield f"the idempotency key changed at {step}"
        if len({rows[0]["key"] for rows in runs.values()}) < len(runs):
            yield "two calls shared an idempotency key"
        for id, result in self.results.items():
            yield from (
                f"{id} reports a call that never finished"
                for n in re.findall(r"did (\w+)", result["content"])
                if n not in finished
            )

    def _order(self):
        yield from (
            f"a tool of {row['task']} ran as {row['real_task']}"
            for row in self.rows["tool"]
            if row["task"] != row["real_task"].partition("~")[0]
        )
        sessions = {tasks[0].session: tasks for tasks in self.sessions}
        for row in self.rows["model"]:
            task = self.tasks[row["task"]]
            so_far = sessions[task.session][: sessions[task.session].index(task) + 1]
            required = [
                earlier.id
                for earlier in so_far
                if (earlier.cancel_after is None and earlier.id not in self.harmed) or earlier is task
            ]
            possible = [earlier.id for earlier in so_far if earlier.id in row["history"]]
            if row["history"] != possible or not set(required) <= set(possible):
                yield f"{row['agent']} of {task.id} was sent the history {row['history']}"
            if any(self.calls[nonce]["task"] != task.id for nonce in row["builds_on"]):
                yield f"{task.id} was built on another task's work"

    def _fence(self):
        for step, calls in self._steps():
            if sum(call["nonce"] in self.first_used for call in calls) > 1:
                yield f"two different replies at {step} were both built upon"

    def _nothing_stuck(self):
        yield from (f"{id} is stuck" for id in self.tasks if id not in self.results)
        yield from (f"{command} outlived its launcher" for command in self.orphans)

    def _usable(self):
        yield from (f"the model server refused a request: {reason}" for reason in self.rejections)
        for id, result in self.results.items():
            task, outcomes = (
                self.tasks[id],
                len(re.findall(r"did \w+|heard \w+|unknown|denied|expired", result["content"])),
            )
            if result["status"] == "failed" and id in self.harmed and TOLD_OF_LOSS.search(str(result)):
                continue
            if result["status"] == "cancelled" and task.cancel_after is not None:
                continue
            if (
                result["status"] != "done"
                or not result["content"].startswith(f"{id} ")
                or outcomes != len(task.tools) + (task.team == "panel")
            ):
                yield f"{id} ended wrongly: {result['status']} {result['content']} {result['error']}"

    def _overload_and_outages(self):
        for id, result in self.results.items():
            if result["error"] and result["error"]["code"] == "model":
                yield f"{id} did not wait for its model: {result['error']['message']}"
        for crowd, size, under_way in self.crowds():
            if under_way > size / 2:
                yield f"{under_way} of the {size} tasks of {crowd} had started and not finished"

    def crowds(self):
        """For each, its size and the most of its tasks that were under way at once while the model was overloaded."""
        for overload in self.rows["overload"]:
            calls = {id: [] for id in self.tasks if id.startswith(f"{overload['crowd']}-")}
            for row in self.rows["model"]:
                calls.get(row["task"], []).append(row["at"])
            spans = [(min(times), max(times)) for times in calls.values() if times]
            moments = [began for began, _ in spans if began <= overload["until"]]
            yield overload["crowd"], len(calls), max(sum(a <= at <= b for a, b in spans) for at in moments)

    def recoveries(self):
        """For each kill that came alone, the longest that any task then stood still."""
        by_task = defaultdict(list)
        for row in self.rows["model"] + self.rows["tool"] + self.rows["result"]:
            by_task[row["task"]].append(row["at"])
        for fault in (fault for fault in self.rows["fault"] if fault.get("alone")):
            kill, stalls = fault["began"], [0]
            for times in map(sorted, by_task.values()):
                stalls += [
                    after - max(before, kill) for before, after in pairwise(times) if before < kill + 1 and after > kill
                ]
            yield fault["kind"], max(stalls)
