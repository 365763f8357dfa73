"""How far one task has got."""

from teambus_protocol.schema import changes as c
from teambus_protocol.schema.calls import AnyWait, ApprovalWait
from teambus_protocol.schema.commands import Submit, TaskRecord
from teambus_protocol.schema.results import Result


class TaskTracker:
    """It is given the entries stored since the task's record."""

    def __init__(self, record: TaskRecord) -> None:
        self._record = record
        self.accepted: Submit | None = None
        self.started = self.guarded = False
        self.held: c.TaskHeld | None = None
        self.turns: dict[int, c.OpenTurn] = {}
        self.waits: dict[str, AnyWait] = {}
        self.result: Result | None = None

    @property
    def status(self) -> str:
        if self.result:
            return self.result.status
        if self.waits:
            return (
                "awaiting_approval"
                if any(isinstance(wait, ApprovalWait) for wait in self.waits.values())
                else "waiting"
            )
        return "running" if self.started else "queued"

    def note(self, entry: c.Entry) -> None:
        task_id = self._record.task_id
        for change in entry.changes:
            if isinstance(change, c.TaskChange) and change.task_id != task_id:
                continue
            if isinstance(change, c.TurnOpened):
                self.started, self.held, self.turns[change.turn.number] = True, None, change.turn
            elif isinstance(change, c.TaskStarted):
                self.guarded = change.guarded
            elif isinstance(change, c.TaskHeld):
                self.held = change
            elif isinstance(change, c.TurnEnded):
                self.turns.pop(change.number, None)
            elif isinstance(change, c.CallOpened):
                self.waits[change.call.id] = change.call
            elif isinstance(change, c.CallEnded):
                self.waits.pop(change.call.id, None)
            elif isinstance(change, c.TaskAccepted) and change.task.task_id == task_id:
                self.accepted = change.task
            elif isinstance(change, c.TaskFinished) and change.result.task_id == task_id:
                self.result = change.result
            elif isinstance(change, c.SessionDeleted) and self.accepted and not self.result:
                self.result = Result(status="cancelled", task_id=task_id, session_id=self._record.session_id)
