"""Faults put into teambus on purpose, to show that the checks can fail."""

import time
from unittest import mock

from teambus.core import retry
from teambus_protocol.schema.calls import CodeCall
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


WORKFLOW_BREAKS = {"clean_up": a_workflow_is_not_cancelled, "notes": a_workflow_reads_the_real_clock}
BREAKS = {
    "run_once": run_once_forgets_what_was_cut_off,
    "call_start": run_once_does_not_store_that_a_call_begins,
    "retry": a_retry_forgets_the_calls_that_had_begun,
    "retry_steps": a_retry_starts_from_the_beginning,
}
