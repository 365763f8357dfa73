"""Faults put into teambus on purpose, to show that the checks can fail."""

import time
from unittest import mock

from teambus.core import retry
from teambus_protocol.schema.calls import CodeCall
from teambus_protocol.storage.journal import Journal
from teambus_worker.agent import summary
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.workflow.clock import Clock


def run_once_forgets_what_was_cut_off():
    return mock.patch.object(ActiveTurn, "cut_off", return_value=None)


def run_once_does_not_store_that_a_call_begins():
    return mock.patch.object(ActiveTurn, "record_call_started", mock.AsyncMock())


def a_retry_forgets_the_calls_that_had_begun():
    as_retried = retry._as_retried
    return mock.patch.object(
        retry, "_as_retried", lambda call, members: None if isinstance(call, CodeCall) else as_retried(call, members)
    )


def a_retry_starts_from_the_beginning():
    return mock.patch.object(retry.FailedTaskState, "take")


def a_workflow_is_not_cancelled():
    return mock.patch("teambus.core.endings.begin_clean_up", return_value=False)


def a_workflow_reads_the_real_clock():
    return mock.patch.object(Clock, "now", lambda _: time.time())


def a_halt_does_not_reach_the_journal():
    return mock.patch.object(Journal, "halt", mock.AsyncMock(return_value=True))


def a_summary_covers_a_task_that_it_was_not_given():
    return mock.patch.object(
        summary, "question", lambda so_far, tasks, room, ask=summary.question: ask(so_far, tasks[1:], room)
    )


CONVERSATION_BREAKS = {
    "call_began_after_halt": a_halt_does_not_reach_the_journal,
    "earlier_task_forgotten": a_summary_covers_a_task_that_it_was_not_given,
}
WORKFLOW_BREAKS = {"clean_up": a_workflow_is_not_cancelled, "notes": a_workflow_reads_the_real_clock}
BREAKS = {
    "run_once": run_once_forgets_what_was_cut_off,
    "call_start": run_once_does_not_store_that_a_call_begins,
    "retry": a_retry_forgets_the_calls_that_had_begun,
    "retry_steps": a_retry_starts_from_the_beginning,
}
