"""Letting a message join the task that is running.

It is accepted like any task, and stays in the session's queue until the moment that it joins. So whatever happens
before then, it is taken once: by this task, or as the next.

1. The task is *halted*. Each open turn's journal gets a mark, after which no call can begin in it, and waits for a
   person are withdrawn. No thread is given a turn, except to clean up. All of this can still be undone.
2. The steps under way finish, and their turns end.
3. Members are stopped, innermost first, and each leader is told what its member had done.
4. The calls that never began are closed, and the message is added to the conversation.
"""

from teambus.core.budget import caps, tightest
from teambus.core.calls import close_calls, end_wait, warn_of_approved_calls, withdraw_wait
from teambus.core.clean_up import is_workflow
from teambus.core.decision import Decision, Halt
from teambus.core.endings import end_thread, fail_on_limit, fail_team
from teambus.core.intake import turn_away
from teambus.core.state import ROOT, ending_around, lineage
from teambus.core.turns import stop_turns
from teambus.core.warnings import STEERED, of_calls_cut_off_earlier
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.calls import ApprovalWait, QuestionWait, Verdict
from teambus_protocol.schema.commands import Submit
from teambus_protocol.schema.messages import UserMessage, unanswered

STEERING = "the user sent another message"


def answer_with(d: Decision, message: Submit) -> None:
    """Gives a message that has just come to the oldest open question. One that is asked later never gets it."""
    if not (d.state.task and _steers(message)) or message.attachments or d.task.joining:
        return
    waits = ((thread_id, wait) for thread_id, thread in d.task.threads.items() for wait in thread.waits())
    questions = [(thread_id, wait) for thread_id, wait in waits if isinstance(wait, QuestionWait)]
    if not questions or turn_away(d, message):
        return
    thread_id, question = min(questions, key=lambda pair: pair[1].began)
    d.record(c.TaskJoined(d.task.id, ROOT, message.task_id))
    end_wait(d, thread_id, question, Verdict(True, answer=d.text_of(message.request)))
    if not question.is_step:  # The calls that came with the question were made without knowing its answer.
        _withdraw_waits(d, thread_id, ApprovalWait)
        warn_of_approved_calls(d, [thread_id])
        thread = d.thread(thread_id)
        others = [
            call for call in unanswered(thread.messages) if not isinstance(thread.calls.get(call.id), QuestionWait)
        ]
        close_calls(d, thread_id, STEERING, only=others)


def advance_steering(d: Decision) -> bool:
    """Takes one of the steps above, and says whether it could."""
    messages = _messages_to_join(d)
    for message in messages:
        if message.task_id not in d.task.joining and turn_away(d, message):
            return True
    if (joining := tuple(message.task_id for message in messages)) != d.task.joining:
        d.record(c.TaskHalted(d.task.id, joining))
        if joining:
            _halt(d)
        return True
    if not joining or any(is_halted(d, thread_id) for thread_id in d.state.turns()):
        return False
    for warning in list(of_calls_cut_off_earlier(d.task)):
        d.record(c.Warned(d.task.id, warning))
    if len(d.task.threads) > 1:
        return _stop_a_member(d)
    warn_of_approved_calls(d, [ROOT])
    close_calls(d, ROOT, STEERING)
    if _fail_if_spent(d):
        return True
    for message in messages:
        text, amends = d.text_of(message.request), not d.task.has_run_code
        request = UserMessage(text, attachments=message.attachments, continues=True, amends=amends)
        d.record(c.TaskJoined(d.task.id, ROOT, message.task_id, request))
    return True


def is_halted(d: Decision, thread_id: int) -> bool:
    return bool(d.task.joining) and not ending_around(d.task.threads, thread_id)


def _steers(message: Submit) -> bool:
    return message.options.when_busy == "steer"


def _messages_to_join(d: Decision) -> list[Submit]:
    """None can unless a model holds the conversation, and the task has time left."""
    messages, task = [message for message, _ in d.state.queue if _steers(message)], d.task
    if not messages or task.threads[ROOT].ending or (task.paused_at is None and d.now >= task.deadline):
        return []
    return messages if d.state.served_by(d.team, d.state.active(d.team)).steerable else []


def _fail_if_spent(d: Decision) -> bool:
    """A task that may call no model could not show the message to one. It ends, and the message starts the next."""
    name = d.state.active(d.team).name
    if (budget := tightest(d.team, d.task, ROOT, "model_calls")).left <= 0:
        fail_on_limit(d, ROOT, name, "model_calls", budget)
        return True
    for cap in caps(d.team, d.task, ROOT):
        if cause := cap.problem(wants_more=True):
            fail_team(d, ROOT, name, ROOT, cause)
            return True
    return False


def _halt(d: Decision) -> None:
    threads = [thread_id for thread_id in d.task.threads if is_halted(d, thread_id)]
    turns = {turn.number: thread_id for thread_id in threads if (turn := d.thread(thread_id).turn)}
    unclaimed = d.ask(Halt(tuple(turns))) if turns else ()
    stop_turns(d, [turns[number] for number in unclaimed])
    for thread_id in threads:
        if not is_workflow(d, thread_id):
            _withdraw_waits(d, thread_id, ApprovalWait, QuestionWait)


def _withdraw_waits(d: Decision, thread_id: int, *kinds: type) -> None:
    for wait in d.thread(thread_id).waits():
        if isinstance(wait, kinds):
            withdraw_wait(d, thread_id, wait)


def _stop_a_member(d: Decision) -> bool:
    """A workflow is stopped together with all that works for it. Returns False while one is cleaning up."""
    threads = d.task.threads
    leaders = {thread.assignment.parent for thread in threads.values()}
    for thread_id, thread in threads.items():
        _, *above = lineage(threads, thread_id)
        is_free = above and is_halted(d, thread_id) and not any(is_workflow(d, each) for each in above)
        if is_free and (thread_id not in leaders or is_workflow(d, thread_id)):
            work = thread.assignment
            end_thread(d, thread_id, work.label, error=None if work.part == "reasoner" else STEERED)
            return True
    return False
