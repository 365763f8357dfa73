"""Handing a session's outputs to those who wait for them, one each and in order."""

from collections import deque

import anyio

from teambus.client.follow import follow
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.errors import TaskFailed
from teambus_protocol.schema.results import Result
from teambus_protocol.schema.users import NO_USER, may_use


class Outputs:
    def __init__(self) -> None:
        self.cursor: int | None = None
        self._unread: deque[tuple[int, str | Result | None]] = deque()
        """None stands for a cancellation."""
        self.line = anyio.Lock()

    async def next(self, store: Store, key: str, user_id: str | None) -> str:
        """Waits for the next output that this user may see, and returns it. Call this holding `line`."""
        last = await store.last(store.names.sessions, store.names.log(key))
        began = last.seq if last else 0
        self.cursor = began if self.cursor is None else self.cursor
        async with follow(store, key, self.cursor) as feed:
            while True:
                while self._unread:
                    seq, output = self._unread.popleft()
                    if isinstance(output, Result):
                        raise TaskFailed(output)
                    # A cancellation releases whoever was waiting then. It is no output for anyone later.
                    if output is not None or seq > began:
                        return output or ""
                match await anext(feed):
                    case (seq, entry):
                        self.cursor = seq
                        may_see = may_use(entry.user_id or NO_USER, user_id)
                        self._unread += ((seq, output) for output in _outputs_in(entry) if may_see or output is None)


def _outputs_in(entry: c.Entry) -> list[str | Result | None]:
    outputs: list[str | Result | None] = []
    for change in entry.changes:
        match change:
            case c.Emitted(content):
                outputs.append(content)
            case c.OutputCancelled() | c.SessionDeleted() | c.TaskFinished(Result(status="cancelled")):
                outputs.append(None)
            case c.TaskFinished(result):
                outputs.append(result if result.error and result.error.code != "policy" else result.content)
    return outputs
