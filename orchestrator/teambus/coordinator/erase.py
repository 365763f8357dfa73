"""Erasing what a deleted session or an ended unnamed team left in the store, and input that a policy has rewritten.

A log is the list of everything else, so it goes last: a run that is cut short can be done again. What holds users'
words in the open is wiped from the server's files. The rest is sealed (see `storage/sealing.py`), and is only removed.
"""

import contextlib

from teambus.coordinator.replay import Replay
from teambus.coordinator.tally import Tally
from teambus.coordinator.triggers.releases import remove_trigger
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema import changes as c, codec
from teambus_protocol.schema.attachments import attachments_in
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.commands import Action, Begin, Command, Submit, WakeUp, WithWords
from teambus_protocol.schema.ids import is_unnamed, session_key, team_keys
from teambus_protocol.schema.messages import Attachment
from teambus_protocol.schema.results import Result
from teambus_protocol.storage.content import unpack
from teambus_protocol.storage.inbox import erase_claim
from teambus_protocol.storage.index import Index, label_tags
from teambus_protocol.storage.journal import Journal
from teambus_protocol.storage.registry import Roster
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.storage.triggers import NoticeFailures, Positions
from teambus_protocol.storage.usage import UsageStore
from teambus_protocol.telemetry.logs import log


async def erase_deleted(session: SessionLog, count: int, tally: Tally) -> None:
    """Removes all before the last of the session's `count` deletions, whose entry stays to fence stale writers."""
    store, names, key = session.store, session.store.names, session.key
    # Nothing of the session's next life is sent until its log is erased, so these bounds are read before the log is.
    journals, set_aside = await store.info(names.journals), await store.info(names.set_aside)
    oldest = Replay(session)
    if first := await store.next(names.sessions, names.log(key), 0):
        oldest.take(first.seq, await session.open(first))
    if oldest.state.deletions >= count and oldest.base:
        return
    deletions = [(seq, entry) async for seq, entry in session.read() if c.deletion_in(entry.changes)]
    if not deletions:
        return
    last, deletion = deletions[-1]
    oldest.take(last, deletion)
    if not is_unnamed(deletion.team):
        await tally.catch_up()  # Totals outlive the entries that they come from.
    incarnations = range(oldest.state.deletions - len(deletions), oldest.state.deletions)
    incarnation, users = incarnations.start, set[str]()
    async for _, entry in session.read(until=last - 1):
        incarnation += bool(c.deletion_in(entry.changes))
        await _erase_records(store, entry, incarnation)
        users.update(filter(None, [entry.user_id]))
    for user_id in users:
        await _erase_name_with_last_session(store, deletion.team, user_id)
    for number in incarnations:
        # A tool may still be adding chunks to a file. It cannot once all the earlier ones are gone.
        while subjects := await store.subjects(names.sessions, names.tool_content(f"{key}.{number}", ALL)):
            for subject in subjects:
                await store.wipe(names.sessions, subject)
    for subject in await store.subjects(names.journals, names.journal(key, ALL)):
        if (number := names.key_and_number_in(subject)[1]) <= oldest.state.turns_opened:
            await Journal(store, key, number).erase()
    async for turn in store.scan(names.turns, names.turns_of(key=key)):
        if names.turn_in(turn.subject)[1] <= oldest.state.turns_opened:
            await store.delete(names.turns, turn.seq)
    async for command in store.scan(names.inboxes, names.inbox(key), until=deletion.admitted - 1):
        if oldest.has_taken(command):
            await store.delete(names.inboxes, command.seq)
    for subject in (names.content(names.journals, key), names.ledger(key, ALL)):
        await store.purge(names.journals, subject, journals.state["last_seq"] + 1)
    await store.wipe(names.set_aside, names.aside(ALL, key), set_aside.state["last_seq"] + 1)
    await store.purge(names.index, names.family(f"{key}.{ALL}"))
    await Index(store).remove_session(key)
    for subject in (names.content(names.sessions, key), names.log(key)):
        await store.wipe(names.sessions, subject, last)


async def _erase_name_with_last_session(store: Store, team: str, user_id: str) -> None:
    index, usage = Index(store), UsageStore(store)
    if not await index.has_session_of(team, user_id):
        await usage.erase_name(team, user_id)
        if await index.has_session_of(team, user_id):  # One has begun meanwhile, and found the name still there.
            await usage.keep_name(team, user_id)


async def erase_team(store: Store, roster: Roster) -> list[Result]:
    """Removes an unnamed team, which nothing can ever serve again. Returns a result for each task that had none."""
    names, team = store.names, roster.current()
    keys = team_keys(team.name)
    unfinished: dict[str, tuple[str, Submit]] = {}
    async for _, entry in SessionLog(store, keys).read():
        for change in entry.changes:
            if isinstance(change, c.TaskAccepted):
                unfinished[change.task.task_id] = entry.session_id, change.task
            elif isinstance(change, c.TaskFinished | c.TaskJoined):
                unfinished.pop(change.message_id if isinstance(change, c.TaskJoined) else change.result.task_id, None)
        await _erase_records(store, entry, 0, for_good=True)
    for subject in (names.session_row(keys), names.witness(keys, ALL), names.session_tag(ALL, f"{keys}.{ALL}")):
        await store.purge(names.index, subject)
    for subject in (names.quota(team.name, ALL), names.family(f"{keys}.{ALL}")):
        await store.purge(names.index, subject)
    for position in await Positions(store, team.name).all():
        await remove_trigger(store, team.name, position)
    await NoticeFailures(store, team.name).remove()
    for subject in (names.tool_content(f"{keys}.{ALL}", ALL), names.content(names.sessions, keys), names.log(keys)):
        await store.purge(names.sessions, subject)
    for subject in (names.inbox(keys), names.ticket(keys, ALL)):  # Wake-ups and notices have that form too.
        await store.purge(names.inboxes, subject)
    await store.purge(names.turns, names.turns_of(key=keys))
    await store.purge(names.journals, names.journals_of(team.name))
    await store.delete_consumers(names.inboxes, names.consumers_of(team.name))
    members = [*team.agents(), *team.former]
    for queue in {*team.guests, *(member.queue for member in members if member.queue and not member.service_id)}:
        await store.delete_consumers(names.turns, [names.consumer(queue)])
        await store.purge(names.registry, names.agent(queue))
    await store.purge(names.registry, names.team(team.name))
    if unawaited := sum(bool(task.options.parent_id or task.options.start_at) for _, task in unfinished.values()):
        log().warning("an unnamed team has ended with tasks still to come. Name it to keep them", dropped=unawaited)
    return [
        Result(status="cancelled", task_id=task.task_id, session_id=session_id, **task.options.origin())
        for session_id, task in unfinished.values()
    ]


async def erase_raw_input(replay: Replay) -> None:
    """Wipes the commands that hold a user's own words, once the log has what the policy made of them.

    A command also stands for the work that follows from it, until that is sent. A wake-up takes over that duty.
    """
    store, names, key = replay.log.store, replay.log.store.names, replay.log.key
    async for stored in store.scan(names.inboxes, names.inbox(key), until=replay.admitted):
        if not replay.has_taken(stored):
            break
        contents = [codec.open_envelope(stored.data, Command).parts]
        with contextlib.suppress(Undecodable):  # An earlier try may have wiped some of its chunks.
            action = (await unpack(store, stored.data, Command)).action
            if not isinstance(action, WithWords):
                continue
            contents[:0] = action.parts if isinstance(action, Submit) else ()
            contents[:0] = (file.stored for file in await _files_not_kept(replay.log, stored.seq, action))
        await store.append(names.wake_up(key), codec.encode(WakeUp(0)))
        for seq in (seq for content in contents if content for seq in content.seqs):
            await store.delete(names.sessions, seq, overwrite=True)
        await store.delete(names.inboxes, stored.seq, overwrite=True)


async def _files_not_kept(session: SessionLog, command: int, action: Action) -> set[Attachment]:
    """The files of a command that its entry does not hold, since the policy has rewritten or refused them."""
    if isinstance(action, Submit) and not action.retry:
        given, after = set(action.attachments), action.record
    else:
        given, after = set(attachments_in(action.memory.history) if isinstance(action, Begin) else ()), 0
    if given:
        async for _, entry in session.read(after):
            if entry.admitted == command:
                return given - {file for change in entry.changes for file in _files_in(change)}
    return set()


def _files_in(change: c.Change) -> tuple[Attachment, ...]:
    if isinstance(change, c.SessionBegun):
        return attachments_in(change.past.memory.history)
    return change.task.attachments if isinstance(change, c.TaskAccepted) else ()


async def _erase_records(store: Store, entry: c.Entry, incarnation: int, *, for_good: bool = False) -> None:
    """What leads to this entry from an id or a label. Each subject is named in full, so that none is searched for.

    `for_good` says that its team will never run again.
    """
    names, key = store.names, session_key(entry.team, entry.session_id)
    for change in entry.changes:
        for tag in label_tags(c.labels_in(change)):
            await store.purge(names.index, names.session_tag(tag, f"{key}.{incarnation}"))
        match change:
            case c.TaskAccepted(task):
                row = await Index(store).task(key, task.record)
                for tag in row.tags() if row else ():
                    await store.purge(names.index, names.task_tag(tag, task.record))
                await store.purge(names.index, names.task_row(key, task.record))
                retire = bool(task.options.trigger) and not (task.retry or for_good)
                await erase_claim(store, task.task_id, task.record, retire=retire)
            case c.CallOpened(call=wait):
                await store.purge(names.sessions, names.approval(wait.id))
                await Index(store).end_wait(wait.id)
