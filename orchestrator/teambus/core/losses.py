"""What becomes of a session when the store has lost writes, or was restored from a copy.

The log is trusted, but more may have happened than it tells. So a task that may have gone further is ended where it
stands, and nothing is run on its behalf, not even a workflow's clean-up: that might undo work that had succeeded.
"""

from msgspec import Struct

from teambus.core.calls import is_due
from teambus.core.clean_up import is_workflow
from teambus.core.decision import Decision
from teambus.core.endings import finish_thread
from teambus.core.state import ROOT
from teambus.core.turns import stop_turns
from teambus.core.warnings import LOST_STEPS, RESTORED
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.calls import TimerWait
from teambus_protocol.schema.commands import Submit
from teambus_protocol.schema.results import Failure, Result, TaskWarning

_LOST = "The bus's store has lost its latest writes about this task, as after a power cut or a restore."
_CAN_GO_ON = Failure("interrupted", f"{_LOST} The steps that it took are known, so a retry goes on from there.")
_CANNOT_GO_ON = Failure("interrupted", f"{_LOST} Check what it did, and submit a new task for the rest.")


class Loss(Struct, frozen=True, kw_only=True):
    """How the other streams disagree with a session's log."""

    stops_task: bool = False
    """The running task cannot go on as the log has it."""
    has_unknown_work: bool = False
    """Any unfinished task may have run calls of which there is no record."""
    is_restored: bool = False
    """The store is a copy, so even a task that waits may have gone on, and let those behind it run."""
    last_turn: int = 0
    """The highest number that a turn was sent with."""
    tasks: tuple[Submit, ...] = ()
    """Those that may have been accepted and run, though the log does not say so."""
    was_banned: bool = False


def take_loss(d: Decision, loss: Loss) -> None:
    if d.state.task and (loss.stops_task or loss.has_unknown_work):
        end_task_after_loss(d, has_unknown_work=loss.has_unknown_work)
    elif d.state.task and loss.is_restored:
        d.record(c.Warned(d.task.id, RESTORED))
    for unstarted in d.state.unstarted() if loss.has_unknown_work or loss.is_restored else ():
        if not unstarted.is_for_later(d.now):
            _fail_unstarted(d, unstarted)
    for task in loss.tasks:
        d.record(c.TaskAccepted(task))
        _fail_unstarted(d, task)
    # A copy needs an entry in any case, or its scheduled tasks would be doubted again when their time comes.
    if loss.last_turn > d.state.turns_opened or (loss.is_restored and not d.changes):
        d.record(c.TurnsSkipped(max(loss.last_turn, d.state.turns_opened)))
    if loss.was_banned and not d.state.memory.banned:
        d.record(c.BanSet(True))


def end_restored_task_that_times_out(d: Decision, up_to: float) -> None:
    """What it waits for may have come after the copy was made. To go on without it would repeat or undo that work."""
    if d.state.task and RESTORED in d.task.warnings:
        waits = d.state.waits()
        if any(is_due(wait, up_to) for wait in waits) and not all(isinstance(wait, TimerWait) for wait in waits):
            end_task_after_loss(d, has_unknown_work=True)


def end_task_after_loss(d: Decision, *, has_unknown_work: bool) -> None:
    stop_turns(d, list(d.task.threads))
    if has_unknown_work:
        d.record(c.Warned(d.task.id, LOST_STEPS))
    for thread_id, thread in d.task.threads.items():
        if is_workflow(d, thread_id) and thread.stop != "stopped":
            name = thread.assignment.label or d.team.name
            message = f"The workflow {name} was not cleaned up, since it may have gone further than is known."
            d.record(c.Warned(d.task.id, TaskWarning("not_run", message)))
    finish_thread(d, ROOT, c.Ending("failed", _CANNOT_GO_ON if LOST_STEPS in d.task.warnings else _CAN_GO_ON))


def _fail_unstarted(d: Decision, task: Submit) -> None:
    d.record(
        c.TaskFinished(
            Result(
                status="failed",
                task_id=task.task_id,
                session_id=d.session_id,
                error=_CANNOT_GO_ON,
                warnings=[LOST_STEPS],
            )
        )
    )
