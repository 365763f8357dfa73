"""Finding the colleague that a name stands for. A name never leads to a member that it does not name."""

import re
from collections.abc import Collection, Sequence

from teambus_protocol.schema.errors import ToolError
from teambus_protocol.schema.ids import agent_id
from teambus_protocol.schema.teams import Colleague

_SHORTEST_MISSPELT = 5  # In shorter words one letter makes another word: "eu" and "us", "east" and "west".


def named(name: str, among: Sequence[Colleague], former: Collection[str] = ()) -> Colleague:
    """For a name that code gave. Only case and punctuation may differ."""
    if not among:
        raise ToolError(f"There is no transfer to {name!r}: only the members of a swarm transfer to each other.")
    if exact := next((c for c in among if name in (c.id, c.name) or agent_id(name) == c.id), None):
        return exact
    for matches in (
        [c for c in among if name == c.service_id],
        [c for c in among if _words(name) and _words(name) in (_words(c.id), _words(c.name))],
    ):
        if len(matches) == 1 and agent_id(name) not in former:
            return matches[0]
    raise ToolError(f"There is no member {name!r}. The ids are: {', '.join(c.id for c in among)}.")


def meant(name: str, among: Sequence[Colleague], former: Collection[str] = ()) -> Colleague:
    """For a name that a model gave. A slip is forgiven, so long as it can mean only one member, present or former."""
    try:
        return named(name, among, former)
    except ToolError:
        matches = [c for c in among if _is_slip(name, c.name) or _is_slip(name, c.id)]
        if len(matches) == 1 and not any(_is_slip(name, id) for id in former):
            return matches[0]
        raise


def _is_slip(written: str, name: str) -> bool:
    """Whether they differ only in spacing, a "the" or an "agent", or by one typo in a long word."""
    ours, theirs = _words(name), _words(written)
    bare = "".join(theirs).removesuffix("agent")
    if ours and "".join(ours) in ("".join(theirs), bare, bare.removeprefix("the")):
        return True
    differing = [pair for pair in zip(theirs, ours, strict=False) if pair[0] != pair[1]]
    return len(ours) == len(theirs) and len(differing) == 1 and _is_typo(*differing[0])


def _is_typo(written: str, word: str) -> bool:
    """One letter added, dropped, changed or swapped, and not the first. A digit always tells members apart."""
    if len(word) < _SHORTEST_MISSPELT or written[0] != word[0] or not (written + word).isalpha():
        return False
    at = next((at for at, pair in enumerate(zip(written, word, strict=False)) if pair[0] != pair[1]), None)
    if at is None:
        return abs(len(written) - len(word)) == 1
    rest, wanted = written[at:], word[at:]
    return wanted in (rest[1:], rest[1::-1] + rest[2:]) or wanted[1:] in (rest, rest[1:])


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())
