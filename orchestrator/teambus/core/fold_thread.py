"""How each change to a thread alters a session's state, and above all the thread's open calls.

| A call            | is opened by     | ends by                | and is dropped when                              |
|-------------------|------------------|------------------------|--------------------------------------------------|
| `CodeCall`        | `TurnEnded`      | a step in a later turn | its result is stored                             |
| the call `ANSWER` | `TurnEnded`      | a `FunctionStep`       | another agent gets the thread                    |
| `MemberCall`      | `ThreadOpened`   | `MemberReturned`       | its result is stored                             |
| a wait            | `CallOpened`     | `CallEnded`            | its result is stored, or it becomes a `CodeCall` |
| either, as a step | the same changes | `StepEnded`            | the workflow has been given that result          |
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from teambus.core.archive import past_key_of, with_delegation, with_summary
from teambus.core.state import ROOT, STACK_DEPTH, State, Task, Thread, descendants, lineage
from teambus.core.warnings import added, warnings_in
from teambus_protocol.schema import changes as c, wording
from teambus_protocol.schema.attachments import attachments_in, newest_that_fit
from teambus_protocol.schema.calls import ANSWER, CodeCall, MemberCall, OpenCall, Returned, SignalWait
from teambus_protocol.schema.messages import Attachment, Excerpt, Message, ToolMessage, UserMessage
from teambus_protocol.schema.results import NO_USAGE, TransferRecord, Usage
from teambus_protocol.schema.steps import (
    FunctionStep,
    ModelStep,
    SummaryStep,
    ToolStep,
    WorkflowStep,
    context_after,
    spent_in,
    usage_of,
)
from teambus_protocol.schema.teams import LEADER

TEXTS_KNOWN = 32
TOOL_NAMES_KEPT = 20


def apply_to_thread(state: State, change: c.ThreadChange, messages: tuple[Message, ...], excerpt: Excerpt) -> State:
    """`messages` are those that the change holds, and `excerpt` names them."""
    fold = _ThreadFold(state, change.thread)
    fold.apply(change, messages, excerpt)
    return replace(fold.state, task=replace(fold.task, threads=fold.threads))


class _ThreadFold:
    """Working copies of a state, its task and its threads, while one change is applied to them."""

    def __init__(self, state: State, thread_id: int) -> None:
        assert state.task
        self.state, self.thread_id = state, thread_id
        self.task: Task = state.task
        self.threads = dict(state.task.threads)

    @property
    def thread(self) -> Thread:
        return self.threads[self.thread_id]

    def apply(self, change: c.ThreadChange, messages: tuple[Message, ...], excerpt: Excerpt) -> None:
        if messages and not isinstance(change, c.ThreadOpened) and (attachments := attachments_in(messages)):
            self._keep_attachments(attachments)
        if warnings := [*warnings_in(change)]:
            self.task = replace(self.task, warnings=added(self.task.warnings, warnings))
        match change:
            case c.TurnOpened(turn=turn):
                self._open_turn(turn)
            case c.TurnEnded():
                self._end_turn(change, messages, excerpt)
            case c.MessagesAdded():
                self._add_messages(messages, excerpt)
                self._drop_calls(_answered_by(messages))
            case c.TaskJoined():
                self._join(change.message_id, messages, excerpt)
            case c.TransferMade():
                self._transfer(change)
            case c.AnswerRefused(feedback=feedback):
                self._withdraw_answer(feedback)
            case c.ThreadOpened():
                self._open_thread(Thread(change.assignment, change.agent_id, messages, (excerpt,)))
                if change.assignment.part != "reasoner":
                    self._count_move(change.assignment.parent)
                    self._note_clean_up_steps(change.assignment.parent, [change.assignment.step])
            case c.ThreadRestored():
                self._restore_thread(change, excerpt)
            case c.MemberReturned():
                self._take_response(change, excerpt)
            case c.ThreadShelved():
                call_id = self.thread.assignment.call_id
                self._close_thread()
                self._drop_calls([call_id])
            case c.Reasoned(content=content, done=done):
                call_id = self.thread.assignment.call_id
                self._close_thread()
                self._drop_calls([call_id])
                self._update(thoughts=(*self.thread.thoughts, content), planned=done)
            case c.CallOpened(call=call) | c.QuestionLeftOpen(call=call):
                self._put_call(call)
            case c.CallEnded():
                self._end_wait(change)
            case c.WorkflowSuspended(has_code_to_run=has_code_to_run):
                self._update(waits_for_a_step=not has_code_to_run)
                self._mark_waits_seen()
            case c.StepEnded(result=result):
                self._update(new_results=self.thread.new_results | {result.call_id: excerpt})
                if result.kind == "cancel":
                    self._update(stop="cleaning_up")
            case c.ThreadsStopped():
                self._update(ending=change.ending)
                for stopped in change.stopped:
                    stop = "clean_up_due" if stopped in change.workflows else "stopped"
                    self.threads[stopped] = replace(self.threads[stopped], stop=stop)
            case c.CleanUpEnded(failed=failed):
                self._update(stop="stopped")
                if failed and self.state.deletion:
                    self.state = replace(self.state, deletion=c.SessionDeleted(clean_up_failed=True))

    def _join(self, message_id: str, messages: tuple[Message, ...], excerpt: Excerpt) -> None:
        for submit, _ in self.state.queue:
            if submit.task_id == message_id:
                self.state = self.state.remembering(context=self.state.memory.context | submit.options.context)
                old, new = self.task.options, submit.options
                options = replace(old, params=old.params | new.params, labels=old.labels | new.labels)
                self.task = replace(self.task, options=options)
        self.state = replace(
            self.state, queue=tuple(each for each in self.state.queue if each[0].task_id != message_id)
        )
        joining = tuple(other for other in self.task.joining if other != message_id)
        self.task = replace(self.task, joining=joining, joined=(*self.task.joined, message_id))
        if messages:  # It is routed and planned for as a new request is.
            self._add_messages(messages, excerpt)
            self.task = replace(self.task, has_run_code=False)
            self._update(turns_taken=0, thoughts=(), planned=False, correction=())

    def _keep_attachments(self, new: tuple[Attachment, ...]) -> None:
        conversation, kept = self.thread.assignment.conversation, self.task.attachments
        latest = newest_that_fit(kept.get(conversation, ()) + new)
        self.task = replace(self.task, attachments=kept | {conversation: latest})

    def _end_wait(self, change: c.CallEnded) -> None:
        wait = self.thread.calls[change.call.call_id]
        if change.verdict.withdrawn:
            self._drop_calls([wait.call_id])
            return
        self._put_call(replace(wait, verdict=change.verdict))
        if wait.is_step:
            self._update(unseen_waits=(*self.thread.unseen_waits, wait.call_id))
        if isinstance(wait, SignalWait):
            taken = self.state.next_signal(wait)
            self.state = replace(self.state, signals=tuple(each for each in self.state.signals if each is not taken))

    def _mark_waits_seen(self) -> None:
        """The workflow has acted on all that its turn was given."""
        thread = self.thread
        if thread.unseen_waits:
            self._update(unseen_waits=tuple(id for id in thread.unseen_waits if id in thread.new_results))

    def _note_clean_up_steps(self, thread_id: int | None, names: Iterable[str]) -> None:
        if thread_id is not None and (thread := self.threads[thread_id]).stop == "cleaning_up":
            self.threads[thread_id] = replace(thread, steps_after_failure=(*thread.steps_after_failure, *names))

    def _open_turn(self, turn: c.OpenTurn) -> None:
        thread = self.thread
        if thread.new_results:
            self._update(results=(*thread.results, *thread.new_results.values()), new_results={})
            self._drop_calls(thread.new_results)
        if turn.agent_id != thread.agent_id:
            self._drop_calls([ANSWER])
        self._update(turn=turn, agent_id=turn.agent_id, waits_for_a_step=False)
        self.state = replace(self.state, turns_opened=turn.number)
        # A switch takes effect with the new agent's turn. This one may be for the agent whose calls have waited.
        if self.task.redirected and self.thread_id == ROOT and not thread.has_decided_calls():
            self.task = replace(self.task, redirected=False)

    def _end_turn(self, change: c.TurnEnded, messages: tuple[Message, ...], excerpt: Excerpt) -> None:
        turn, steps = self.thread.turn, change.steps
        assert turn
        self._keep_calls_of(change)
        self._drop_calls(_answered_by(messages))
        if count := sum(isinstance(step, WorkflowStep) for step in steps):  # They come before the workflow's answer.
            self._add_to_history(messages[:count], replace(excerpt, stop=count))
            messages, excerpt = messages[count:], replace(excerpt, start=count)
        if steps or change.cut_off:
            self._mark_waits_seen()
        if change.steps_after_failure:
            self._update(steps_after_failure=(*self.thread.steps_after_failure, *change.steps_after_failure))
        self._note_clean_up_steps(self.thread_id, _steps_begun_in(change))
        self._add_messages(messages, excerpt)
        summaries = [step for step in steps if isinstance(step, SummaryStep)]
        self._keep_summaries(summaries)
        turns_taken = self.thread.turns_taken + (1 if len(steps) > len(summaries) else 0)
        self._update(turn=None, turns_taken=turns_taken, correction=())

        replies, spent = [step for step in steps if type(step) is ModelStep], usage_of(steps)
        if change.failed_call:
            spent += change.failed_call.usage
        usage = self.task.usage
        if replies or spent != NO_USAGE:
            usage = {**usage, change.agent_name: usage.get(change.agent_name, NO_USAGE) + spent}
        tools_run = tuple(_tools_run_in(change))
        model_calls, has_run_code = self.task.model_calls + len(replies), self.task.has_run_code or bool(tools_run)
        self.task = replace(self.task, model_calls=model_calls, usage=usage, has_run_code=has_run_code)
        agents = dict.fromkeys([*self.task.agents, change.agent_name])
        models = dict.fromkeys([*self.task.models, *(each.model for each in spent_in(change.agent_name, steps))])
        self.task = replace(self.task, agents=tuple(agents), models=tuple(models))
        if self.thread_id != ROOT:
            self._count(self.thread_id, model_calls=len(replies), usage=spent, tools_run=tools_run)
        memory = self.state.memory
        calls_by_queue = memory.calls_by_queue | {turn.queue: memory.calls_by_queue.get(turn.queue, 0) + len(replies)}
        self.state = self.state.remembering(context=context_after(steps, memory.context), calls_by_queue=calls_by_queue)
        if texts := [digest for each in (*summaries, *replies) if each.sent for digest in each.sent.texts]:
            known_texts = tuple(dict.fromkeys([*self.state.known_texts, *texts]))[-TEXTS_KNOWN:]
            self.state = replace(self.state, known_texts=known_texts)

    def _keep_summaries(self, steps: list[SummaryStep]) -> None:
        agent_id = self.thread.agent_id
        for step in steps:
            if step.summary:
                self.state = with_summary(self.state, past_key_of(self.state, self.thread_id), agent_id, step.summary)
            elif step.has_failed:
                self.task = replace(self.task, failed_summaries=(*self.task.failed_summaries, agent_id))

    def _add_to_history(self, messages: tuple[Message, ...], excerpt: Excerpt) -> None:
        """A turn that learns of a call's end while it is open stores a copy, at the place where its code saw it."""
        copied = set(_answered_by(messages))
        still_new = {call_id: each for call_id, each in self.thread.new_results.items() if call_id not in copied}
        self._update(results=(*self.thread.results, excerpt), new_results=still_new)

    def _keep_calls_of(self, change: c.TurnEnded) -> None:
        """Opens the calls that the turn left cut off, and keeps a function's answer until that has been acted on."""
        calls = list(change.cut_off)
        if change.steps and isinstance(last := change.steps[-1], FunctionStep):
            if last.message.calls:  # A remote agent asks a question. To send it the answer is a new call.
                self._drop_calls([ANSWER])
            else:
                calls.append(CodeCall(call_id=ANSWER, name=change.agent_name, step=last))
        for call in calls:
            earlier = self.thread.calls.get(call.call_id)
            if call.call_id == ANSWER:
                first_turn = earlier.first_turn if isinstance(earlier, CodeCall) else 0
                call = replace(call, first_turn=first_turn or change.number)
            self._put_call(replace(call, verdict=earlier.verdict) if earlier else call)

    def _transfer(self, change: c.TransferMade) -> None:
        self._update(agent_id=change.to_id)
        self._drop_calls([ANSWER])
        self._count_move(self.thread_id)
        transfer = TransferRecord(change.from_agent, change.to_agent)
        self.task = replace(self.task, transfers=(*self.task.transfers, transfer))
        if self.thread_id == ROOT:
            self.state = self.state.remembering(stack=(*self.state.memory.stack, change.to_id)[-STACK_DEPTH:])

    def _withdraw_answer(self, feedback: str) -> None:
        thread = self.thread
        correction = (
            (thread.messages[-1], UserMessage(wording.wrong_format(feedback), continues=True)) if feedback else ()
        )
        *excerpts, last = thread.excerpts
        if last.stop > last.start + 1:
            excerpts.append(replace(last, stop=last.stop - 1))
        self._update(
            messages=thread.messages[:-1], excerpts=tuple(excerpts), correction=correction, refusals=thread.refusals + 1
        )

    def _open_thread(self, thread: Thread) -> None:
        """Adds a thread, and has it join the call of its parent's that it works on."""
        self.threads[self.thread_id] = thread
        self.task = replace(self.task, threads_opened=self.thread_id + 1)
        if (parent_id := (work := thread.assignment).parent) is not None:
            parent = self.threads[parent_id]
            call = parent.calls.get(work.call_id)
            if not isinstance(call, MemberCall):
                call = MemberCall(call_id=work.call_id, name=work.step, is_step=bool(work.step))
            call = replace(call, threads=(*call.threads, self.thread_id))
            self.threads[parent_id] = replace(parent, calls=parent.calls | {call.call_id: call})

    def _restore_thread(self, change: c.ThreadRestored, excerpt: Excerpt) -> None:
        start = self.threads.get(self.thread_id) or Thread(change.assignment)  # The root already has its request.
        self._open_thread(
            replace(
                start,
                assignment=change.assignment,
                agent_id=change.agent_id,
                turns_taken=change.turns_taken,
                calls=change.calls,
                results=change.results,
                thoughts=change.thoughts,
                planned=change.planned,
                tools_run=change.tools_run,
                steps_after_failure=change.steps_after_failure,
            )
        )
        self._add_messages(change.messages, excerpt)

    def _take_response(self, change: c.MemberReturned, excerpt: Excerpt) -> None:
        call_id = self.thread.assignment.call_id
        returned = Returned(change.thread, call_id, change.response, self.thread.tools_run)
        self._close_thread()
        call = self.thread.calls[call_id]
        assert isinstance(call, MemberCall)
        still_open = tuple(other for other in call.threads if other != change.thread)
        self._put_call(replace(call, threads=still_open, returned=(*call.returned, returned)))
        if self.thread_id == ROOT:
            self.task = replace(self.task, responses=(*self.task.responses, returned))
        if change.interaction:
            self.state = with_delegation(self.state, change.interaction, excerpt)

    def _close_thread(self) -> None:
        """Removes the thread and its descendants, and makes its parent the one that is being changed."""
        parent_id = self.thread.assignment.parent
        assert parent_id is not None
        below = descendants(self.threads, self.thread_id) if self.thread.calls else []
        for closed in (*below, self.thread_id):
            del self.threads[closed]
        self.thread_id = parent_id

    def _count_move(self, thread_id: int | None) -> None:
        self.task = replace(self.task, moves=self.task.moves + 1)
        self._count(thread_id, moves=1)

    def _count(
        self,
        thread_id: int | None,
        *,
        model_calls: int = 0,
        moves: int = 0,
        usage: Usage = NO_USAGE,
        tools_run: tuple[str, ...] = (),
    ) -> None:
        """Adds to the counts of a thread and of those above it. The task itself counts for the root."""
        for above in lineage(self.threads, thread_id):
            if above != ROOT:
                thread = self.threads[above]
                self.threads[above] = replace(
                    thread,
                    model_calls=thread.model_calls + model_calls,
                    moves=thread.moves + moves,
                    usage=thread.usage + usage,
                    tools_run=tuple(dict.fromkeys(thread.tools_run + tools_run))[:TOOL_NAMES_KEPT],
                )

    def _add_messages(self, messages: tuple[Message, ...], excerpt: Excerpt) -> None:
        if messages:
            self._update(messages=self.thread.messages + messages, excerpts=(*self.thread.excerpts, excerpt))

    def _put_call(self, call: OpenCall) -> None:
        self._update(calls=self.thread.calls | {call.call_id: call})

    def _drop_calls(self, call_ids: Iterable[str]) -> None:
        if calls := self.thread.calls:
            dropped = set(call_ids)
            self._update(calls={call_id: call for call_id, call in calls.items() if call_id not in dropped})

    def _update(self, **fields: object) -> None:
        self.threads[self.thread_id] = replace(self.thread, **fields)


def _answered_by(messages: tuple[Message, ...]) -> Iterator[str]:
    return (message.call_id for message in messages if isinstance(message, ToolMessage))


def _steps_begun_in(change: c.TurnEnded) -> Iterator[str]:
    yield from (call.name for call in change.cut_off)
    yield from (step.message.name for step in change.steps if isinstance(step, WorkflowStep) and step.started)


def _tools_run_in(change: c.TurnEnded) -> Iterator[str]:
    """The names of the tools, steps and function agents that ran in a turn, or may have."""
    yield from (call.name for call in change.cut_off if call.name)
    for step in change.steps:
        if isinstance(step, ToolStep) and step.started and (not step.message.error or step.outcome_is_unknown):
            yield step.message.name
        elif isinstance(step, FunctionStep) and step.started and step.has_run and change.agent_name != LEADER:
            yield change.agent_name
