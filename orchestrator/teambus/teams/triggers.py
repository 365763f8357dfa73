"""What starts a team's tasks by itself: a clock, or messages on a stream."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from teambus.teams.fingerprint import fingerprint_of_functions
from teambus_protocol.schema.cron import check_cron
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_id, check_user
from teambus_protocol.schema.triggers import BY_A_CALL, NOTICES, ScheduleSpec, SubscriptionSpec
from teambus_protocol.schema.values import message_text
from teambus_worker.tools.deferred import signature_of

if TYPE_CHECKING:
    from nats.aio.msg import Msg

_TOKEN = r"(\*|[^\s.*>]+)"
_SUBJECT = re.compile(rf"({_TOKEN}\.)*({_TOKEN}|>)")
_NOT_THE_USERS = ("teambus", "$JS", "$SYS", "_INBOX", ">")


@dataclass(frozen=True)
class Schedule:
    """Submits `message` at each tick of `cron`, unless the last tick's task is unfinished.

    Of the ticks that were missed while the team was down, the latest runs. By default each task has a new session.
    """

    name: str
    cron: str
    message: Any
    _: KW_ONLY
    timezone: str = "UTC"
    session_id: str | None = None
    user_id: str | None = None

    def __post_init__(self) -> None:
        _check_name(self.name)
        check_cron(self.name, self.cron, self.timezone)
        try:
            self._spec()
        except InvalidInput as error:
            raise InvalidInput(f"The schedule {self.name!r} cannot be used. {error}") from None

    def _spec(self) -> ScheduleSpec:
        session_id = None if self.session_id is None else check_id("session id", self.session_id)
        message, user_id = message_text(self.message), check_user(self.user_id)
        return ScheduleSpec(self.name, self.cron, str(self.timezone), message, session_id, user_id)


@dataclass(frozen=True)
class Subscription:
    """Submits a task for each new message on `subject`, which a JetStream stream of your own must hold.

    Args:
        message: Gives the task's text from the NATS message, or None to skip it. By default the body is the text.
        session_id: Gives the task's session from the NATS message. By default, or for None, it has a new one.
        user_id: Gives the task's user from the NATS message. By default, or for None, it is the session's owner.
    """

    name: str
    subject: str
    _: KW_ONLY
    message: "Callable[[Msg], Any] | None" = None
    session_id: "Callable[[Msg], Any] | None" = None
    user_id: "Callable[[Msg], Any] | None" = None

    def __post_init__(self) -> None:
        about = f"The subscription {_check_name(self.name)!r}"
        if not (isinstance(self.subject, str) and _SUBJECT.fullmatch(self.subject)):
            raise InvalidInput(f'{about} needs a NATS subject such as "orders.delayed", not {self.subject!r}.')
        if self.subject.partition(".")[0] in _NOT_THE_USERS:
            raise InvalidInput(
                f"{about} cannot take {self.subject!r}, which covers subjects of teambus's own or of the server's. "
                "Name a subject of your own stream. To hear of a task's end, use on_task_finished."
            )
        for option in "message", "session_id", "user_id":
            check_takes_one(f"{about}: {option}=", "the NATS message", getattr(self, option))

    @functools.cached_property
    def _code(self) -> str:
        """It is worked out once, since a copy in another process must give the same."""
        return fingerprint_of_functions(self.message, self.session_id, self.user_id)

    def _spec(self) -> SubscriptionSpec:
        return SubscriptionSpec(self.name, self.subject, self._code)


Trigger = Schedule | Subscription


def check_triggers(team: str, triggers: object) -> tuple[Trigger, ...]:
    if isinstance(triggers, str | Mapping) or not isinstance(triggers, Iterable):
        raise InvalidInput(f"The triggers of {team!r} must be a list: triggers=[...].")
    found, names = tuple(triggers), set[str]()
    for trigger in found:
        if not isinstance(trigger, Trigger):
            raise InvalidInput(f"A trigger of {team!r} must be a Schedule or a Subscription, not {trigger!r}.")
        if trigger.name in names:
            raise InvalidInput(f"{team!r} has two triggers called {trigger.name!r}. Rename one.")
        names.add(trigger.name)
    return found


def check_takes_one(option: str, argument: str, fn: Any) -> None:
    try:
        if fn is not None:
            signature_of(fn).bind(argument)
    except ValueError:  # Some builtins have no signature.
        pass
    except TypeError:
        raise InvalidInput(f"{option} takes a function of {argument}, with that one parameter, not {fn!r}.") from None


def _check_name(name: str) -> str:
    if check_id("trigger's name", name) in (BY_A_CALL, NOTICES):
        raise InvalidInput(f"A trigger cannot be called {name!r}, which teambus uses itself. Rename it.")
    return name
