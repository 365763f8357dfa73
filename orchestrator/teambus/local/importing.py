"""Knowing that a user's module is being imported, so that it cannot start its team meanwhile."""

import contextlib
from collections.abc import Iterator

from teambus_protocol.schema.errors import InvalidInput

_importing = False


@contextlib.contextmanager
def importing() -> Iterator[None]:
    global _importing
    before, _importing = _importing, True
    try:
        yield
    finally:
        _importing = before


def refuse_while_importing() -> None:
    """A module that runs its team when imported would otherwise start processes without end."""
    if _importing:
        raise InvalidInput(
            'The file runs its team as it is imported. Put that call under `if __name__ == "__main__":`.'
        )
