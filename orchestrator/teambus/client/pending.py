"""Commands that are stored, and that no coordinator has taken yet."""

import contextlib
from collections.abc import AsyncIterator

from msgspec import Struct
from msgspec.structs import replace

from teambus.client.link import Link
from teambus.coordinator.replay import load
from teambus.core.state import State
from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.schema.calls import Verdict
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.commands import Action, Cancel, Command, Decide, Signal, Submit
from teambus_protocol.schema.events import AttachmentInfo
from teambus_protocol.storage.content import unpack

UNREWRITTEN = "(Your message is stored. It will show here once the team's policy has seen it.)"


class PendingTask(Struct, frozen=True):
    task_id: str
    submitted_at: float | None
    content: str
    attachments: list[AttachmentInfo]


class Pending(Struct):
    """What a session's events do not tell yet."""

    tasks: list[PendingTask] = []
    verdicts: dict[str, Verdict] = {}
    """By the id of the wait."""
    cancels: list[str] = []
    """The ids of tasks."""
    signals: list[tuple[str, str]] = []
    """Each as its task's id and its name."""
    delay: str | None = None
    """What its work stands still for, if that is not a wait."""


async def commands_in_inbox(store: Store, keys: str) -> AsyncIterator[tuple[Stored, Action]]:
    """Yields each stored command with its message. A command moves from here to the log, so read this first."""
    async for stored in store.scan(store.names.inboxes, store.names.inbox(keys)):
        with contextlib.suppress(Undecodable):
            yield stored, (await unpack(store, stored.data, Command)).action


async def state_and_commands(store: Store, key: str) -> tuple[State, list[Action]]:
    """Returns a session's state, and the commands that are not yet part of it."""
    commands = [command async for command in commands_in_inbox(store, key)]
    replay = await load(store, key)
    return replay.state, [action for stored, action in commands if not replay.has_taken(stored)]


async def pending_in(link: Link, team: str, key: str) -> Pending:
    """Returns a session's untaken commands, with no text that its team's policy has yet to rewrite."""
    is_private = (await link.roster(team)).defined.policy.rewrites_input
    state, actions = await state_and_commands(await link.store(), key)
    pending = Pending()
    for action in actions:
        match action:
            case Submit():
                files = [AttachmentInfo(each.name, each.media_type, each.size) for each in action.attachments]
                content = UNREWRITTEN if is_private else action.message
                pending.tasks.append(PendingTask(action.task_id, action.at, content, files))
            case Decide(wait_id, verdict):
                pending.verdicts.setdefault(wait_id, _shown(verdict, is_private))
            case Signal(task_id, name):
                pending.signals.append((task_id, name))
            case Cancel(task_id) if task_id:
                pending.cancels.append(task_id)
            case Cancel() if state.task:
                pending.cancels.append(state.task.id)
    delays = await link.delays()
    if delay := await delays.find(team, list(state.turns().values()), [], state.held, False):
        pending.delay = delay[1]
    return pending


async def pending_verdict(link: Link, team: str, key: str, wait_id: str) -> Verdict | None:
    """Returns the first verdict on a wait that is in its session's inbox."""
    async for _, action in commands_in_inbox(await link.store(), key):
        if isinstance(action, Decide) and action.approval_id == wait_id:
            return _shown(action.verdict, (await link.roster(team)).defined.policy.rewrites_input)
    return None


def _shown(verdict: Verdict, is_private: bool) -> Verdict:
    return replace(verdict, answer=UNREWRITTEN) if is_private and verdict.answer else verdict
