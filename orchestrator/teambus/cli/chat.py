"""`teambus chat`: a conversation in the terminal.

It is synchronous, with the client in the background thread, so that Ctrl-C and line editing work as in any shell.
"""

import contextlib
import sys
from collections.abc import AsyncGenerator

from teambus import Client, Session
from teambus.cli.console import Nats, TeamName, User, say
from teambus.cli.keys import EventsOrKeys
from teambus.cli.tasks import SessionId
from teambus.local.background import Bridge
from teambus.terminal import PlainView, new_view, print_warnings
from teambus_protocol.schema.errors import InvalidInput, TaskCancelled, TaskFailed, TeambusError
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import new_id
from teambus_protocol.schema.results import Result
from teambus_protocol.schema.text import json_text, one_line, printable

HELP = (
    "Type while the team works to correct it. Ctrl-C cancels an answer; Ctrl-D or /quit leaves. "
    "/switch NAME and /back change the agent."
)
QUIT = ("/quit", "/exit")


def chat(team: TeamName, session: SessionId = None, user: User = None, nats: Nats = None) -> None:
    """Talk to a running team."""
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  Importing it gives `input` line editing and history.

    client = Client(nats) if user is None else Client(nats).as_user(user)
    conversation = client.session(team, new_id() if session is None else session, create=True)
    try:
        Bridge().run_blocking(conversation.get_agent_name())
        say(f"Session {conversation.id}. {HELP}")
        while True:
            try:
                agent = one_line(Bridge().run_blocking(conversation.get_agent_name()))
                line = input(f"[{agent}] > " if sys.stdin.isatty() else "").strip()
                if line in QUIT:
                    break
                _take(client, conversation, line)
            except KeyboardInterrupt:
                say("")
            except EOFError:
                break
            except TeambusError as error:
                say(str(error))
    finally:
        Bridge().run_blocking(client.close())


def _take(client: Client, session: Session, line: str) -> None:
    if not line or _obey(session, line):
        return
    exchange = _Exchange(client, session)
    try:
        exchange.run(line)
    except (KeyboardInterrupt, EOFError):
        exchange.cancel()
        say("\nCancelled.")


def _obey(session: Session, line: str) -> bool:
    """Carries out the line if it is a command, and says whether it was."""
    word, _, rest = line.partition(" ")
    if word == "/switch":
        Bridge().run_blocking(session.set_agent_name(rest.strip()))
    elif line == "/back":
        Bridge().run_blocking(session.navigation_pop())
    elif line == "/help":
        say(HELP)
    else:
        return False
    return True


class _Exchange:
    """A message, those that are typed while the team works on it, and the answers to them all."""

    def __init__(self, client: Client, session: Session) -> None:
        self._client, self._session = client, session
        self._unanswered: list[str] = []
        """The ids of the messages that are not known to have their answer, oldest first."""

    def run(self, message: str) -> None:
        self._unanswered.append(task_id := new_id())
        team, session_id = self._session.team, self._session.id
        self._show(self._client.stream(team, message, session_id=session_id, task_id=task_id, when_busy="steer"))
        while self._unanswered:  # It came too late to join, and has a task of its own.
            self._show(self._client.task(self._unanswered[0]).events())

    def cancel(self) -> None:
        for task_id in reversed(self._unanswered):  # The latest first, or it would start when the one before it ends.
            with contextlib.suppress(InvalidInput):  # It may not have been stored yet.
                Bridge().run_blocking(self._client.task(task_id).cancel())

    def _show(self, events: AsyncGenerator[Event, None]) -> None:
        """Shows the work on the oldest unanswered message, and its result."""
        joined, results = set[str | None](), list[Result]()
        with contextlib.closing(new_view()) as view, contextlib.closing(EventsOrKeys(events)) as source:
            while not results:
                if (event := source.next()) is None:
                    with view.paused():
                        self._interject(input("> ").strip())
                    continue
                joined.add(event.message_id)
                results += filter(None, [event.result])
                self._take_event(view, event)
        self._unanswered = [task_id for task_id in self._unanswered[1:] if task_id not in joined]
        _print_result(results[0])

    def _take_event(self, view: PlainView, event: Event) -> None:
        if event.type == "approval_requested":
            with view.paused():
                _decide(self._client, self._session, event)
        elif event.type == "question_asked":
            with view.paused():
                _answer_question(self._client, self._session, event)
        else:
            view.take(event)

    def _interject(self, line: str) -> None:
        if line in QUIT:
            raise EOFError
        try:
            if line and not _obey(self._session, line):
                session = self._session
                sending = self._client.submit(session.team, line, session_id=session.id, when_busy="steer")
                self._unanswered.append(Bridge().run_blocking(sending).task_id)
        except TeambusError as error:
            say(str(error))


def _print_result(result: Result) -> None:
    if result.status == "done":
        print(printable(f"{result.agent_name}: {result.content}"), flush=True)
        print_warnings(result)
    elif result.error and result.error.code == "policy":
        say(result.content)
    else:
        say(str(TaskCancelled(result) if result.status == "cancelled" else TaskFailed(result)))


def _decide(client: Client, session: Session, event: Event) -> None:
    if all(approval.id != event.approval_id for approval in Bridge().run_blocking(session.approvals())):
        return  # It has ended while the user was typing.
    say(f"{event.agent_name} wants to call {event.tool} with {json_text(event.arguments)}")
    id, answer = event.approval_id or "", input("Allow it? [y, n, or a reason to refuse] ").strip()
    reason = "" if answer.lower() in ("n", "no") else answer
    try:
        Bridge().run_blocking(client.approve(id) if answer.lower() in ("y", "yes") else client.deny(id, reason))
    except InvalidInput as error:  # Someone else was quicker.
        say(str(error))


def _answer_question(client: Client, session: Session, event: Event) -> None:
    """Asks until an answer is taken, or someone else's has been."""
    say(f"{event.agent_name} asks: {event.content}")
    while any(question.id == event.question_id for question in Bridge().run_blocking(session.questions())):
        try:
            return Bridge().run_blocking(client.answer(event.question_id or "", input("Your answer: ").strip()))
        except InvalidInput as error:
            say(str(error))
    return None
