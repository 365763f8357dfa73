"""Holds the totals of usage against the model server's own count."""

import hashlib
import json
import re
from collections import Counter, defaultdict

from tests.chaos.records import note


def user_of(session):
    """Each steady session has a user of its own. A crowd's tasks have none."""
    return f"user of {session}" if re.fullmatch(r"s\d+", session) else None


def note_served(folder, request):
    asked = json.dumps([request["messages"], request.get("tools")])
    session = re.search(r"<(s\d+)\.", asked)
    digest = hashlib.sha256(f"{request['model']} {asked}".encode()).hexdigest()[:16]
    note("served", folder, user=session and user_of(session[1]), tokens=len(asked) // 4, request=digest)


def tokens_by_user(run):
    """What was counted, what was served, and what was served if a request that came again counts once."""
    served, distinct = Counter(), defaultdict(dict)
    for row in run.rows["served"]:
        served[row["user"]] += row["tokens"]
        distinct[row["user"]][row["request"]] = row["tokens"]
    once = Counter({user: sum(requests.values()) for user, requests in distinct.items()})
    return Counter(run.counted_tokens), served, once


def users_with_no_call_abandoned(run):
    """A call that a crash cuts off is made again. One that a cancel or a loss cuts off is not."""
    whole = (
        tasks for tasks in run.sessions if not any(t.cancel_after is not None or t.id in run.harmed for t in tasks)
    )
    return {user_of(tasks[0].session) for tasks in whole} - {None}


def violations(run):
    counted, served, once = tokens_by_user(run)
    exact = users_with_no_call_abandoned(run)
    for user in served.keys() | counted.keys():
        if counted[user] > served[user] or (user in exact and counted[user] != once[user]):
            yield f"{user} has {counted[user]} tokens counted, of {served[user]} served, or {once[user]} with no repeat"
