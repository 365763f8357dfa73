"""`teambus chat`: a conversation in the terminal.

It is synchronous, with the client in the background thread, so that Ctrl-C and line editing work as in any shell.
"""

import contextlib
import sys

from teambus import Client, Session
from teambus.cli.console import Nats, TeamName, say
from teambus.cli.tasks import SessionId
from teambus.local.background import Bridge
from teambus.terminal import new_view, print_warnings
from teambus_protocol.schema.errors import InvalidInput, TaskError, TeambusError
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import new_id
from teambus_protocol.schema.results import Result
from teambus_protocol.schema.text import json_text, one_line, printable

HELP = "Ctrl-C cancels an answer; Ctrl-D or /quit leaves. /switch NAME and /back change the agent."


def chat(team: TeamName, session: SessionId = None, nats: Nats = None) -> None:
    """Talk to a running team."""
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  Importing it gives `input` line editing and history.

    client = Client(nats)
    conversation = client.session(team, new_id() if session is None else session, create=True)
    try:
        Bridge().run_blocking(conversation.get_agent_name())
        say(f"Session {conversation.id}. {HELP}")
        while True:
            try:
                agent = one_line(Bridge().run_blocking(conversation.get_agent_name()))
                line = input(f"[{agent}] > " if sys.stdin.isatty() else "").strip()
                if line in ("/quit", "/exit"):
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
    word, _, rest = line.partition(" ")
    if word == "/switch":
        Bridge().run_blocking(session.set_agent_name(rest.strip()))
    elif line == "/back":
        Bridge().run_blocking(session.navigation_pop())
    elif line == "/help":
        say(HELP)
    elif line:
        task_id = new_id()
        try:
            _answer(client, session, line, task_id)
        except (KeyboardInterrupt, EOFError):
            with contextlib.suppress(InvalidInput):  # It may not have been stored yet.
                Bridge().run_blocking(client.task(task_id).cancel())
            say("\nCancelled.")
        except TaskError as error:
            refused = error.result.error and error.result.error.code == "policy"
            say(error.result.content if refused else str(error))


def _answer(client: Client, session: Session, message: str, task_id: str) -> None:
    events = client.stream(session.team, message, session_id=session.id, task_id=task_id)

    async def next_event() -> Event | None:
        return await anext(events, None)

    results: list[Result] = []
    with contextlib.closing(new_view()) as view:
        while event := Bridge().run_blocking(next_event()):
            results += filter(None, [event.result])
            if event.type not in ("approval_requested", "question_asked"):
                view.take(event)
                continue
            with view.paused():
                if event.approval_id:
                    _decide(client, event)
                else:
                    _answer_question(client, session, event)
    print(printable(f"{results[0].agent_name}: {results[0].content}"), flush=True)
    print_warnings(results[0])


def _decide(client: Client, event: Event) -> None:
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
