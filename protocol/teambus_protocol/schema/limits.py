"""The limits on a task, and the checks that refuse input past them."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, get_args

import msgspec

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.messages import Json

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_ID_CHARS = 256
MAX_NESTING = 100
MAX_LABELS = 20
MAX_WAITING_SIGNALS = 1000
LATEST_TIME = 32_503_680_000
"""The year 3000, in Unix seconds. A later time was meant as milliseconds."""
LONGEST_DELAY = 10 * 365 * 86400
CLEAN_UP_SECONDS = 60
"""How long a workflow may go on after it was cancelled."""

Period = Literal["hour", "day", "month"]


class Quota(msgspec.Struct, frozen=True):
    """What one user may spend in a UTC hour, day or month, over all their sessions of a team."""

    cost: float | None = None
    """In US dollars."""
    tokens: int | None = None
    period: Period = "day"

    def __post_init__(self) -> None:
        if self.cost is None and self.tokens is None:
            raise InvalidInput("A Quota with neither cost nor tokens would limit nothing. Give it one, or both.")
        if self.tokens is not None:
            check_count("Quota.tokens", self.tokens)
        _check_cost("Quota.cost", self.cost)
        if self.period not in get_args(Period):
            raise InvalidInput(f'Quota.period must be "hour", "day" or "month", not {self.period!r}.')

    def end_of_period(self, now: float) -> float:
        if self.period == "month":
            today = datetime.fromtimestamp(now, UTC)
            return datetime(today.year + today.month // 12, today.month % 12 + 1, 1, tzinfo=UTC).timestamp()
        length = 3600 if self.period == "hour" else 86400
        return (now // length + 1) * length


class Limits(msgspec.Struct, frozen=True):
    """What one task may use, counted over the whole tree of teams."""

    transfers: int = 25
    """Transfers and delegations."""
    model_calls: int = 100
    deadline: float = 3600
    """Seconds from the task's start, not counting waits for approval. A task that is held back has not started."""
    attempts: int = 5
    """Attempts at a step that keeps killing its process."""
    history: int = 400
    """Messages of earlier tasks that agents are sent. The session's log keeps them all."""
    repeats: int | None = 5
    """Identical calls with identical results, in a row, before the model must answer without tools."""
    tokens: int | None = None
    """Read and written, by all its model calls."""
    cost: float | None = None
    """In US dollars."""
    history_tokens: int | None = 16_000
    """About what earlier tasks may take of a prompt. Beyond that they are shortened, and then summarised."""
    per_user: Quota | None = None
    submissions: int = 100
    """Tasks that it may submit with `ctx.submit`, counted together with all that those submit in turn."""

    def __post_init__(self) -> None:
        for name, least in ("transfers", 0), ("model_calls", 1), ("attempts", 1), ("history", 0), ("submissions", 0):
            check_count(f"Limits.{name}", getattr(self, name), least)
        check_seconds("Limits.deadline", self.deadline)
        for name in ("repeats", "tokens", "history_tokens"):
            if getattr(self, name) is not None:
                check_count(f"Limits.{name}", getattr(self, name))
        _check_cost("Limits.cost", self.cost)
        if not isinstance(self.per_user, Quota | None):
            raise InvalidInput(f"Limits.per_user takes a Quota(...), not {type(self.per_user).__name__}.")

    @property
    def needs_prices(self) -> bool:
        return bool(self.cost or (self.per_user and self.per_user.cost))


def _check_cost(what: str, cost: float | None) -> None:
    if cost is not None and not (is_amount(cost) and cost > 0):
        raise InvalidInput(f"{what} must be a positive number of US dollars, not {cost!r}.")


def is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def check_count(what: str, value: object, least: int = 1) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise InvalidInput(f"{what} must be a whole number of at least {least}, not {value!r}.")


def check_seconds(what: str, value: object) -> None:
    if not isinstance(value, int | float) or isinstance(value, bool) or not 0 < value <= LONGEST_DELAY:
        raise InvalidInput(f"{what} must be a positive number of seconds, ten years at most, not {value!r}.")


def check_start_at(start_at: object) -> float | None:
    """Returns Unix seconds."""
    if start_at is None:
        return None
    if isinstance(start_at, datetime):
        if start_at.utcoffset() is None:
            raise InvalidInput(
                f"start_at has no time zone, so {start_at} could be any of many times. Give it one, as in "
                "datetime.now(UTC) or 2026-12-31T09:00+01:00."
            )
        return start_at.timestamp()
    if not (isinstance(start_at, int | float) and is_amount(start_at)):
        raise InvalidInput(f"start_at must be a datetime with its time zone, or Unix seconds, not {start_at!r}.")
    if 0 < start_at < LONGEST_DELAY or start_at >= LATEST_TIME:
        raise InvalidInput(
            f"start_at={start_at!r} is no time near ours. It takes seconds since 1970, and neither a delay nor "
            "milliseconds: time.time() + 60."
        )
    return float(start_at)


def check_flag(what: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InvalidInput(f"{what} must be True or False, not {value!r}.")


def check_id(what: str, value: object) -> str:
    if not isinstance(value, str) or not 1 <= len(value) <= MAX_ID_CHARS:
        found = f"{len(value)} characters" if isinstance(value, str) else type(value).__name__
        raise InvalidInput(f"The {what} must be text of 1 to {MAX_ID_CHARS} characters, not {found}.")
    _encoded(what, value)
    return value


def check_user(user_id: object) -> str | None:
    return None if user_id is None else check_id("user id", user_id)


def check_examples(owner: str, examples: object) -> tuple[str, ...]:
    if isinstance(examples, Iterable) and not isinstance(examples, str | Mapping):
        found = tuple(examples)
        if all(isinstance(example, str) and example.strip() for example in found):
            check_size(f"list of examples of {owner!r}", len(_encoded("example", "".join(found))))
            return found
    raise InvalidInput(f'The examples of {owner!r} must be a list of requests as text: examples=["Where is it?"].')


def check_labels(labels: object) -> dict[str, str]:
    if not isinstance(labels, Mapping) or len(labels) > MAX_LABELS:
        raise InvalidInput(f'The labels must be a dict of at most {MAX_LABELS} texts: labels={{"customer": "42"}}.')
    for name, value in labels.items():
        if "=" in check_id("label's name", name):
            raise InvalidInput(f"A label's name cannot hold `=`, and {name!r} does. Rename it.")
        check_id(f"value of the label {name!r}", value)
    return dict(labels)


def check_message(message: object) -> str:
    if not isinstance(message, str):
        raise InvalidInput(f"The message must be text, not {type(message).__name__}.")
    if not message or message.isspace():
        raise InvalidInput("The message is empty. Give the text to send.")
    check_size("message", len(_encoded("message", message)))
    return message


def check_size(what: str, size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise InvalidInput(
            f"The {what} is {size:,} bytes and the limit is 16 MiB. Put the data in a file and pass its path."
        )


def check_json(what: str, value: object) -> Json:
    """A copy of `value`, which must be a JSON object within the limits."""
    if not isinstance(value, dict):
        raise InvalidInput(f"The {what} must be a dict, not {type(value).__name__}.")
    check_plain(what, value)
    try:
        encoded = msgspec.json.encode(value)
        check_size(what, len(encoded))
        return msgspec.json.decode(encoded, type=Json)
    except (UnicodeError, msgspec.MsgspecError) as error:
        raise InvalidInput(f"The {what} cannot be stored as JSON: {error}.") from None


def check_plain(what: str, value: Any, depth: int = 1) -> None:
    """Refuses what would not come back from JSON as it went in."""
    if isinstance(value, dict | list | tuple):
        if depth > MAX_NESTING:
            raise InvalidInput(f"The {what} is nested more than {MAX_NESTING} deep. Flatten it.")
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise InvalidInput(f"The {what} has a key that is not text. JSON keys must be strings.")
        for item in value.values() if isinstance(value, dict) else value:
            check_plain(what, item, depth + 1)
    elif not (value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))):
        found = repr(value) if isinstance(value, float) else f"a {type(value).__name__}"
        raise InvalidInput(f"The {what} holds {found}, which is not JSON. Convert it to text, a list or a dict.")


def _encoded(what: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InvalidInput(f"The {what} is not valid Unicode at character {error.start}. Send UTF-8 text.") from None
