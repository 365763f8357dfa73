"""Letting workflows clean up before the thread that they work for ends.

A thread that is to end, and that has a workflow at work in it or below it, is given an `ending`, and all that is open
below it is stopped where it stands, for a retry to go on from. Each of those workflows is then cancelled and given
turns, innermost first. The ending takes effect when they have all finished, or when their time has run out.
"""

from msgspec.structs import replace

from teambus.core.calls import abandon_waits
from teambus.core.decision import Decision
from teambus.core.state import descendants, ending_around
from teambus.core.turns import cut_turns, stop_turns
from teambus_protocol.schema import changes as c, step_results
from teambus_protocol.schema.limits import CLEAN_UP_SECONDS
from teambus_protocol.schema.results import TaskWarning

OUTAGE_SECONDS = 5
"""If the end of a clean-up's time goes unnoticed for longer, no coordinator was up, and the time begins again."""


def begin_clean_up(d: Decision, thread_id: int, ending: c.Ending, *, code_has_ended: bool) -> bool:
    """Holds an ending back if any workflow must clean up first, and says whether it has.

    `code_has_ended` means that the thread's own agent has answered or failed, and so has nothing more to do.
    """
    threads = d.task.threads
    below = descendants(threads, thread_id) if threads[thread_id].calls else []
    outer_ending = ending_around(threads, thread_id)
    to_stop = [each for each in (thread_id, *below) if ending_around(threads, each) is outer_ending]
    workflows = [each for each in to_stop if is_workflow(d, each) and not (each == thread_id and code_has_ended)]
    stop_turns(d, workflows)
    workflows = [each for each in workflows if d.thread(each).has_begun()]
    if not workflows and not any(threads[each].ending for each in below):
        return False
    stop_turns(d, to_stop)
    abandon_waits(d, to_stop)
    ending = replace(ending, until=d.now + CLEAN_UP_SECONDS)
    d.record(c.ThreadsStopped(d.task.id, thread_id, ending, tuple(to_stop), tuple(workflows)))
    return True


def end_clean_up(d: Decision, thread_id: int, problem: str = "") -> None:
    abandon_waits(d, [thread_id])
    if problem:
        name = d.thread(thread_id).assignment.label or d.team.name
        message = f"The clean-up of the workflow {name} did not finish. {problem}"
        d.record(c.Warned(d.task.id, TaskWarning("not_run", message)))
    d.record(c.CleanUpEnded(d.task.id, thread_id, failed=bool(problem)))


def advance_clean_up(d: Decision, thread_id: int) -> bool:
    """Takes one step towards a thread's ending: cancels a workflow, or deals with its time. Says whether it did."""
    ending, subtree = d.thread(thread_id).ending, [thread_id, *descendants(d.task.threads, thread_id)]
    assert ending
    if d.now >= ending.until:
        cut_turns(d, subtree, "time ran out")
        if d.now > ending.until + OUTAGE_SECONDS:
            d.record(c.ThreadsStopped(d.task.id, thread_id, replace(ending, until=d.now + CLEAN_UP_SECONDS)))
        else:
            for unfinished in filter(lambda each: _has_yet_to_clean_up(d, each), subtree):
                end_clean_up(d, unfinished, f"It had {CLEAN_UP_SECONDS} s. Check that a worker serves its leader.")
        return True
    for each in subtree:
        if d.thread(each).stop == "clean_up_due" and is_clean(d, *descendants(d.task.threads, each)):
            d.record(c.StepEnded(d.task.id, each, step_results.cancel(d.thread(each).unseen_waits)))
            return True
    return False


def is_clean(d: Decision, *threads: int) -> bool:
    return not any(_has_yet_to_clean_up(d, each) for each in threads)


def is_workflow(d: Decision, thread_id: int) -> bool:
    return d.thread(thread_id).assignment.part == "team" and d.kind_of(d.team_of(thread_id)).led_by_code


def _has_yet_to_clean_up(d: Decision, thread_id: int) -> bool:
    return d.thread(thread_id).stop in ("clean_up_due", "cleaning_up")
