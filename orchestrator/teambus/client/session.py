"""One conversation, read and changed from any process. Reads come from its log; changes go through a coordinator."""

import contextlib
import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import anyio

from teambus.client import history, waits
from teambus.client.access import check_access
from teambus.client.events import log_events
from teambus.client.link import Link
from teambus.client.outputs import Outputs
from teambus.client.pending import Pending, pending_in, pending_verdict
from teambus.client.teams import remote_member
from teambus.client.watching import News, watch_session
from teambus.coordinator.replay import load
from teambus.core.state import State
from teambus_protocol.bus.jetstream import CLIENT_PATIENCE
from teambus_protocol.schema import commands as do
from teambus_protocol.schema.attachments import with_attachments
from teambus_protocol.schema.calls import Approval, Question, Verdict
from teambus_protocol.schema.changes import AgentChanged, DeletionRequested, Entry, SessionDeleted, deletion_in
from teambus_protocol.schema.cursors import Cursor
from teambus_protocol.schema.errors import InvalidInput, NotFound, TeamUnavailable
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import new_id, session_key
from teambus_protocol.schema.limits import CLEAN_UP_SECONDS, check_id, check_message
from teambus_protocol.schema.messages import Attachment, Json, Message, split_tasks
from teambus_protocol.schema.results import TaskWarning
from teambus_protocol.schema.teams import AgentInfo, Member
from teambus_protocol.schema.users import NO_USER, may_use
from teambus_protocol.storage.attachments import read_attachment
from teambus_protocol.storage.registry import agent_info
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.telemetry.logs import log

if TYPE_CHECKING:
    from teambus.teams.agents import AnyAgent

P = ParamSpec("P")
T = TypeVar("T")


class SessionBackend:
    """Makes a session's calls. This one uses a `Client`'s connection; a team in a script has one of its own."""

    def __init__(self, link: Link) -> None:
        self._link = link

    async def link(self) -> Link:
        return self._link

    async def check_access(self, key: str, session_id: str) -> None:
        await check_access(self._link, key, f"session {session_id!r}")

    async def run(self, call: Coroutine[Any, Any, T]) -> T:
        return await call

    def iterate(self, items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        return items

    async def serve(self, agent: "AnyAgent") -> Member:
        """Makes sure that a worker serves the agent."""
        from teambus.teams.agents import RemoteDefinition

        if not isinstance(agent, RemoteDefinition):
            raise InvalidInput("A Client cannot run an agent. Serve it with `teambus worker`, and pass a RemoteAgent.")
        member = await remote_member(await (await self.link()).store(), agent.service_id, agent.context_keys)
        agent.name = member.name
        return member


def through_backend(
    method: Callable[Concatenate["Session", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Session", P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(session: "Session", /, *args: P.args, **kwargs: P.kwargs) -> T:
        async def if_allowed() -> T:
            await session._check_access()
            return await method(session, *args, **kwargs)

        return await session._backend.run(if_allowed())

    return call


class Session:
    """Made by `team.session` and `Client.session`."""

    def __init__(self, backend: SessionBackend, team: str, session_id: str, *, create: bool) -> None:
        self.team, self.id = check_id("team's name", team), check_id("session id", session_id)
        self._backend, self._create, self._key = backend, create, session_key(team, session_id)
        self._outputs = Outputs()
        self._waits: set[anyio.CancelScope] = set()
        self._disposals = 0

    def __repr__(self) -> str:
        return f"Session({self.team!r}, {self.id!r})"

    @property
    def session_id(self) -> str:
        return self.id

    @through_backend
    async def get_agent_name(self) -> str:
        link, state = await self._load()
        return state.active(await link.team(self.team)).name

    @through_backend
    async def get_agent(self) -> AgentInfo:
        link, state = await self._load()
        team = await link.team(self.team)
        member = state.served_by(team, state.active(team))
        info = await agent_info(await link.store(), member.queue)
        return info or AgentInfo(name=member.name, role=member.role, tools=list(member.tools))

    @through_backend
    async def get_navigation_stack(self) -> list[str]:
        """Returns the agents that were made active, oldest first."""
        link, state = await self._load()
        team = await link.team(self.team)
        return [member.name for id in state.memory.stack if (member := team.member(id))]

    @through_backend
    async def get_context(self) -> Json:
        """Returns the JSON that tools see as `ToolContext.context`."""
        return (await self._load())[1].memory.context

    @through_backend
    async def get_labels(self) -> dict[str, str]:
        return (await self._load())[1].memory.labels

    @through_backend
    async def get_user_id(self) -> str | None:
        return (await self._load())[1].owner or None

    @through_backend
    async def is_banned(self) -> bool:
        return (await self._load())[1].memory.banned

    @through_backend
    async def approvals(self) -> list[Approval]:
        return (await self._load())[1].approvals()

    @through_backend
    async def questions(self) -> list[Question]:
        return (await self._load())[1].questions()

    @through_backend
    async def history(self, *, attachment_data: bool = True) -> list[Message]:
        """Returns the conversation. Of a task under an output policy, it has only the request and the result.

        Each message has `role` and `content`. Without `attachment_data`, its files have only names, types and sizes.
        """
        link, _ = await self._load()
        store = await link.store()
        messages = await history.conversation(SessionLog(store, self._key, whole=True))
        if not attachment_data:
            return messages
        return list(await with_attachments(messages, functools.partial(read_attachment, store)))

    @through_backend
    async def initial_history(self) -> list[Message]:
        """Returns the messages that `fork` or `begin` gave the session, without their files' data."""
        link, _ = await self._load()
        return await history.initial_history(SessionLog(await link.store(), self._key, whole=True))

    @through_backend
    async def initial_attachment(self, index: int = 0) -> Attachment:
        """Returns one of the files of `initial_history`, which are numbered through all its messages."""
        files = [file for message in await self.initial_history() for file in message.attachments]
        if not 0 <= index < len(files):
            raise NotFound("The session began with no such attachment.")
        return await read_attachment(await (await self._backend.link()).store(), files[index])

    @through_backend
    async def pending(self) -> Pending:
        """Returns the tasks, verdicts and cancels that no coordinator has taken yet, and what holds the work up."""
        return await pending_in(await self._backend.link(), self.team, self._key)

    @through_backend
    async def pending_verdict(self, wait_id: str) -> Verdict | None:
        """Returns a decision or an answer that is stored for this wait, and that no coordinator has taken yet."""
        return await pending_verdict(await self._backend.link(), self.team, self._key, wait_id)

    @through_backend
    async def task_answered_with(self, key: str) -> str | None:
        """Returns the id of the session's latest task, if it has taken an answer or a decision with this `key`."""
        store = await (await self._backend.link()).store()
        return await waits.task_answered_with(SessionLog(store, self._key), key)

    def events(self, *, follow: bool = True, after: str | None = None) -> AsyncGenerator[Event, None]:
        """Yields the stored events, and then, if `follow`, new ones and live text until `dispose`.

        `after` is the `cursor` of the last one that the caller has had.
        """
        return self._backend.iterate(self._events(follow, Cursor(after)))

    def watch(self, *, after: str | None = None) -> AsyncGenerator[News, None]:
        """Like `events`, but it yields them in batches, each after the views of the tasks that have changed."""
        return self._backend.iterate(self._watch(Cursor(after)))

    @through_backend
    async def set_agent_name(self, name: str) -> None:
        await self._command(do.Switch(check_id("agent's name", name)))

    @through_backend
    async def navigation_pop(self) -> str:
        """Goes back to the previous agent, or to the default one, and returns its name."""
        entry = await self._command(do.GoBack())
        names = [change.to_agent for change in entry.changes if isinstance(change, AgentChanged)] if entry else []
        return names[0] if names else await self.get_agent_name()

    @through_backend
    async def set_agent_ref(self, name: str, agent: "AnyAgent") -> None:
        """Has `agent` do that member's work in this session, the turn under way included."""
        link, _ = await self._load()
        (await link.team(self.team)).named(name)
        await self._command(do.Repoint(name, await self._backend.serve(agent)))

    @through_backend
    async def wait_for_output(self) -> str:
        """Returns the next answer or emitted message, or `""` if cancelled. Raises `TaskFailed` if a task fails."""
        with self._until_disposed():
            async with self._outputs.line:
                link = await self._backend.link()
                await link.check_team(self.team)
                return await self._outputs.next(await link.store(), self._key, link.user_id)
        return ""

    @through_backend
    async def cancel_output(self) -> None:
        await self._command(do.Cancel(), can_wait=True, waited_on=bool(self._waits))

    @through_backend
    async def emit(self, message: str) -> None:
        await self._command(do.Emit(check_message(message)))

    @through_backend
    async def ban(self) -> None:
        """Refuses every task that has not yet started, until `unban`."""
        await self._command(do.SetBan(True))

    @through_backend
    async def unban(self) -> None:
        await self._command(do.SetBan(False))

    @through_backend
    async def begin(self, messages: Sequence[Message], *, preface: Sequence[Message] = ()) -> None:
        """Gives a new session a past: `preface`, and the latest `messages` that fit `Limits.history`.

        A session that exists is left as it is.
        """
        if strangers := [each for each in (*preface, *messages) if not isinstance(each, Message)]:
            raise InvalidInput(f"A past takes messages as `history()` gives them, not {type(strangers[0]).__name__}.")
        link = await self._backend.link()
        if await self._exists():
            return
        limit = (await link.roster(self.team)).defined.limits.history
        kept = history.latest_that_fit(tuple(messages), limit)
        if preface or kept:
            prefaces, lacks_start = len(split_tasks(preface)), kept != tuple(messages)
            past = do.Past(history=(*preface, *kept), prefaces=prefaces, lacks_start=lacks_start)
            try:
                await link.command(self.team, self.id, do.Begin(past))
            except InvalidInput:
                if not await self._exists():  # Otherwise another caller has just begun it.
                    raise

    @through_backend
    async def fork(self, at: str | None = None, *, session_id: str | None = None) -> "Session":
        """Makes a session that goes on from the end of task `at`, by default the last finished one."""
        link, _ = await self._load(must_exist=True)
        fork = Session(self._backend, self.team, new_id() if session_id is None else session_id, create=True)
        await fork._command(await history.as_of(SessionLog(await link.store(), self._key, whole=True), self.id, at))
        return fork

    @through_backend
    async def dispose(self) -> None:
        """Ends this object's waits, with `""`, and its event iterators. The stored session stays."""
        self._disposals += 1
        for wait in self._waits:
            wait.cancel()

    @through_backend
    async def delete(self) -> list[TaskWarning]:
        """Cancels the session's tasks, erases all that is stored of it, and frees its task ids.

        A workflow cleans up first. If it could not, the session is erased all the same, and this returns a warning.
        """
        link, _ = await self._load(must_exist=True)
        entry = await link.command(self.team, self.id, do.Delete())
        if not entry or DeletionRequested() not in entry.changes:
            return []
        if not (await self._deletion_after(link, entry)).clean_up_failed:
            return []
        message = f"The session {self.id!r} was deleted, but the clean-up of its workflow did not finish."
        log().warning(message)
        return [TaskWarning("not_run", message)]

    async def _deletion_after(self, link: Link, requested: Entry) -> SessionDeleted:
        """Waits until the session has been erased. Its log then begins with the entry of its deletion."""
        store = await link.store()
        with anyio.move_on_after(CLEAN_UP_SECONDS + CLIENT_PATIENCE):
            while True:
                first = await store.next(store.names.sessions, store.names.log(self._key), 0)
                entry = await SessionLog(store, self._key).open(first) if first else requested
                if entry.previous > requested.previous and (deletion := deletion_in(entry.changes)):
                    return deletion
                await anyio.sleep(0.05)
        raise TeamUnavailable(
            f"No coordinator of {self.team!r} has finished the deletion. It is stored, and the next one will."
        )

    async def _check_access(self) -> None:
        await self._backend.check_access(self._key, self.id)

    async def _exists(self) -> bool:
        try:
            await self._load(must_exist=True)
        except NotFound:
            return False
        return True

    async def _load(self, *, must_exist: bool = False) -> tuple[Link, State]:
        link = await self._backend.link()
        await link.check_team(self.team)
        store = await link.store()
        replay = await load(store, self._key)
        if self._outputs.cursor is None:
            self._outputs.cursor = replay.seq
        if not replay.state.exists and (must_exist or not self._create):
            waiting = await store.last(store.names.inboxes, store.names.inbox(self._key))
            if not (waiting or (await replay.catch_up() and replay.state.exists)):
                raise NotFound(
                    f"The team {self.team!r} has no session {self.id!r}. `teambus session list` shows those it has; "
                    "a task starts a new one, and so does client.session(..., create=True)."
                )
        return link, replay.state

    async def _command(self, action: do.Action, *, can_wait: bool = False, waited_on: bool = False) -> Entry | None:
        link = await self._backend.link() if waited_on else (await self._load())[0]
        return await link.command(self.team, self.id, action, can_wait=can_wait)

    async def _events(self, follow: bool, cursor: Cursor) -> AsyncGenerator[Event, None]:
        disposals = self._disposals
        link = await self._backend.link()
        await self._check_access()
        if follow:
            await link.check_team(self.team)
        else:
            await self._load()
        async with contextlib.aclosing(log_events(await link.store(), self._key, cursor, live=follow)) as events:
            while not follow or disposals == self._disposals:
                event = None
                with self._until_disposed() if follow else contextlib.nullcontext():
                    event = await anext(events, None)
                if event is None:
                    return
                if link.may_see(event):
                    yield event

    async def _watch(self, cursor: Cursor) -> AsyncGenerator[News, None]:
        link = await self._backend.link()
        await self._check_access()
        await link.check_team(self.team)
        async with contextlib.aclosing(watch_session(await link.store(), self._key, cursor)) as news:
            async for views, events in news:
                views = [view for view in views if may_use(view.user_id or NO_USER, link.user_id)]
                yield views, [event for event in events if link.may_see(event)]

    @contextlib.contextmanager
    def _until_disposed(self) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            self._waits.add(scope)
            try:
                yield
            finally:
                self._waits.discard(scope)
