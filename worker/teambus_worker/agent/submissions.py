"""The ids of the tasks that one call submits. They are the same each time that the call is run."""

import contextlib
import itertools
from collections.abc import Iterator

from teambus_protocol.schema.errors import TeambusError
from teambus_protocol.schema.ids import digest


class SubmissionIds:
    """An id follows from the call's idempotency key, and from how many tasks the call has submitted before.

    A task that is refused and then tried again keeps its id. Otherwise a later run of the call, whose first try
    succeeds, would store that task a second time.
    """

    def __init__(self, key: str) -> None:
        self._key = key
        self._numbers = itertools.count()
        self._refused: list[tuple[object, str]] = []

    @contextlib.contextmanager
    def id_for(self, task: object) -> Iterator[str]:
        """Gives the id for the block that submits this task. `task` is compared with those that were refused."""
        if earlier := next((each for each in self._refused if each[0] == task), None):
            self._refused.remove(earlier)
        task_id = earlier[1] if earlier else digest(self._key, str(next(self._numbers)), length=20)
        try:
            yield task_id
        except TeambusError:
            self._refused.append((task, task_id))
            raise
