"""Replaying one task. This plays the parts of the coordinator and of the workers, one turn at a time.

Turns go on for as long as the recording feeds them. When none can, what happened next is made to happen: a person's
decision, or an interruption. The clock stands still throughout.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from teambus.coordinator.team_code import TeamCode
from teambus.core import decision as q
from teambus.core.briefing import turn_for
from teambus.core.budget import caps
from teambus.core.calls import end_wait
from teambus.core.decide import decide
from teambus.core.endings import end_task, end_thread, finish_thread
from teambus.core.fold import apply
from teambus.core.state import ROOT
from teambus.replay.cast import Cast
from teambus.replay.playback import Playback
from teambus.replay.recording import ImposedEnding, Recording
from teambus.replay.turn import MemoryJournal, ReplayedTurn, Unwatched, current_turn, play_recorded_turn
from teambus.replay.workflows import ReplayedWorkflow
from teambus_protocol.schema import changes as c, codec
from teambus_protocol.schema.calls import QuestionWait
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.commands import Submit
from teambus_protocol.schema.messages import ToolCall
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.steps import Step, usage_of
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.turns import Answered, Failed, Halted, Outcome, Report, Turn
from teambus_protocol.storage.content import text_of
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.journal import TurnHalted
from teambus_protocol.storage.session_log import SessionLog
from teambus_worker.agent.active_turn import OverLimit
from teambus_worker.agent.progress import TurnProgress
from teambus_worker.agent.session_link import SessionLink
from teambus_worker.agent.team_parts import TeamParts
from teambus_worker.agent.team_tools import brief_in


class TaskReplay:
    def __init__(
        self, cast: Cast, team: TeamSpec, session_id: str, log: SessionLog, history: HistoryReader, recording: Recording
    ) -> None:
        self._cast, self._team, self._session_id, self._log, self._history = cast, team, session_id, log, history
        self._code: TeamCode = cast.code
        self._playback = Playback(recording)
        self.replayed = Recording(recording.task_id, recording.past)
        self._now, self._seq = time.time(), 0
        self._journals: dict[int, MemoryJournal] = {}
        self._reports: dict[int, Report] = {}
        """Both by the number of their turn. A report waits here while it would run ahead of the recording."""
        self._unfinished: list[c.OpenTurn] = []
        self._workflows: dict[int, ReplayedWorkflow] = {}

    async def run(self) -> list[str]:
        """Returns the differences that only running could show."""
        try:
            await self._commit(await self._decide(lambda d: None))
            while self.replayed.state.task and not self._playback.differences:
                if not (await self._take_a_turn() or await self._end_a_wait() or await self._interrupt()):
                    break
            await self._keep_unfinished_turns()
            of_workflows = (each for workflow in self._workflows.values() for each in workflow.differences())
            return self._playback.differences or list(of_workflows)
        finally:
            for workflow in self._workflows.values():
                workflow.active = None
                workflow.loop.drop()

    def errors(self) -> list[str]:
        """Returns those that the replay met, and could not act on since the real task had not got so far."""
        open_turns = (turn.number for turn in self._unfinished)
        outcomes = (self._reports[number].outcome for number in open_turns if number in self._reports)
        return [*self._playback.errors, *(each.error.message for each in outcomes if isinstance(each, Failed))]

    async def _take_a_turn(self) -> bool:
        """Members go first, since their workflow may be about to cancel them."""
        own_ending = None
        for thread_id, turn in sorted(self.replayed.state.turns().items(), reverse=True):
            if report := self._reports.get(turn.number) or await self._work(thread_id, turn):
                self._reports[turn.number] = report
                decision = await self._decide(functools.partial(decide, cause=report))
                if self._brings_next_interruption(decision.changes):
                    own_ending = report
                elif self._keeps_step(decision.changes):
                    await self._commit(decision)
                    return True
        if own_ending:  # Only now, when every other turn has gone as far as it did.
            self._playback.epoch += 1
            await self._commit(await self._decide(functools.partial(decide, cause=own_ending)))
        return own_ending is not None

    def _brings_next_interruption(self, changes: list[c.Change]) -> bool:
        """One may come about by itself, as when a workflow fails of its member's deadline."""
        coming = self._playback.next_interruption
        endings = (self.replayed.imposed_ending_in(change) for change in changes)
        return any(coming and ending and ending.is_like(coming.cause) for ending in endings)

    def _keeps_step(self, changes: list[c.Change]) -> bool:
        """Whether these changes go no further than the real task had got when it was next cut short."""
        playback, replayed = self._playback, self.replayed
        if not playback.is_cut_short:
            return True
        progress = replayed.progress.copy()
        progress.update(each for change in changes for each in replayed.progress_in(change))
        return progress <= (playback.next_interruption or playback.recording).progress

    async def _work(self, thread_id: int, opened: c.OpenTurn) -> Report | None:
        """None if the turn cannot end yet."""
        store, key, state = self._log.store, self._log.key, self.replayed.state
        turn = turn_for(self._team, self._code.kinds, self._session_id, state, thread_id, self._seq, "")
        turn = replace(turn, quotas=(), streams=False)
        history = [*turn.opening, *await self._history.read(key, turn.history), *turn.messages]
        journal = self._journals.setdefault(turn.number, MemoryJournal(store, key, turn.number))
        journal.halted = False
        link = SessionLink(journal, turn, self._history, _never_sent)
        parts = TeamParts(self._cast.summary_models.get(opened.queue))
        active = ReplayedTurn(turn, history, journal, TurnProgress(Unwatched(), key, turn, 1), link, bool, parts)
        active.playback = self._playback.thread(self.replayed.keys[thread_id])
        active.models_are_recorded = self._cast.models_are_recorded
        if isinstance(outcome := await self._outcome(active, opened.queue), Halted):
            return None
        result, reader = self._playback.recording.result, self._cast.output_types.get(opened.queue)
        is_repeated = isinstance(outcome, Answered) and result and result.content == outcome.content
        if is_repeated and result and reader and reader.as_json(result.content) != reader.as_json(result.content):
            outcome = Answered(result.content, result.output)  # The type makes something up, such as an id.
        steps = tuple(active.steps)
        return Report(
            key=key, number=turn.number, outcome=outcome, steps=steps, brief=brief_in(turn, history, steps), cut_off=()
        )

    async def _outcome(self, active: ReplayedTurn, queue: str) -> Outcome:
        thread_id = active.turn.thread
        current_turn.set(active)
        try:
            if code := self._cast.workflows.get(queue):
                if thread_id not in self._workflows:
                    replayed = self.replayed.threads[self.replayed.keys[thread_id]]
                    self._workflows[thread_id] = ReplayedWorkflow(code, active.playback, replayed)
                return await self._workflows[thread_id].take_turn(active)
            return await self._cast.agents.get(queue, play_recorded_turn)(active)
        except OverLimit as over:
            return over.outcome
        except TurnHalted:
            return Halted()
        except Damaged:
            raise
        except Exception as error:
            return Failed(Failure("agent", f"{active.turn.agent_name} failed: {type(error).__name__}: {error}"))

    async def _end_a_wait(self) -> bool:
        for thread_id, thread in self.replayed.state.threads().items():
            playback = self._playback.thread(self.replayed.keys[thread_id])
            for wait in thread.waits():
                call = ToolCall(wait.call_id, wait.name, getattr(wait, "arguments", {}))
                twin = playback.twin_of(call, is_question=isinstance(wait, QuestionWait))
                if twin and (verdict := playback.verdict_on(twin)):
                    ending = functools.partial(end_wait, thread_id=thread_id, wait=wait, verdict=verdict)
                    await self._commit(await self._decide(ending))
                    return True
        return False

    async def _interrupt(self) -> bool:
        if self._playback.ends_at_a_limit and not self._has_spent_a_limit():
            return False
        if coming := self._playback.next_interruption:
            self._playback.epoch += 1
            await self._commit(await self._decide(functools.partial(self._impose, cause=coming.cause)))
            return True
        ends = [thread.ending.until for thread in self.replayed.state.threads().values() if thread.ending]
        result = self._playback.recording.result
        if ends and result and any(warning.code == "not_run" for warning in result.warnings) and min(ends) > self._now:
            self._now = min(ends)  # The time for cleaning up ran out.
            await self._commit(await self._decide(lambda d: None))
            return True
        return False

    def _has_spent_a_limit(self) -> bool:
        """Today's code may allow more."""
        state = self.replayed.state
        assert state.task
        under_way = usage_of([step for turn in state.turns().values() for step in self._steps_of(turn.number)])
        limits = (cap for thread_id in state.threads() for cap in caps(self._team, state.task, thread_id))
        return any(replace(cap, spent=cap.spent + under_way).problem(wants_more=True) for cap in limits)

    def _impose(self, d: q.Decision, cause: ImposedEnding | Submit | c.AgentChanged) -> None:
        if isinstance(cause, Submit):
            return decide(d, cause)
        if isinstance(cause, c.AgentChanged):
            return d.record(cause)
        ending = cause.ending
        for thread_id in [each for each in d.task.threads if self.replayed.keys[each] == cause.thread]:
            if not cause.cleans_up:
                finish_thread(d, thread_id, ending)
            elif thread_id == ROOT:
                end_task(d, ending.status, ending.error, ending.agent_name)
            else:
                end_thread(d, thread_id, ending.agent_name, error=ending.error)
        return None

    async def _keep_unfinished_turns(self) -> None:
        """As the copy of a running session does with its own."""
        d = q.Decision(self._team, self._code.kinds, self._session_id, self.replayed.state, self._now, {})
        for thread_id, turn in d.state.turns().items():
            self._unfinished.append(turn)
            d.record(c.TurnEnded(d.task.id, thread_id, turn.number, turn.agent_name, (*self._steps_of(turn.number),)))
        await self._commit(d)

    def _steps_of(self, number: int) -> list[Step]:
        return self._journals[number].steps if number in self._journals else []

    async def _decide(self, act: Callable[[q.Decision], object]) -> q.Decision:
        answers: dict[q.Question[Any], Any] = {}
        while True:
            d = q.Decision(self._team, self._code.kinds, self._session_id, self.replayed.state, self._now, answers)
            try:
                act(d)
                decide(d, None)
                return d
            except q.Unanswered as asked:
                answers[asked.question] = await self._answer(asked.question)

    async def _commit(self, decision: q.Decision) -> None:
        store, changes = self._log.store, tuple(decision.changes)
        entry = c.Entry(team=self._team.name, session_id=self._session_id, at=self._now, writer="-", changes=changes)
        self._seq = await store.append(store.names.log(self._log.key), codec.encode(entry))
        for position, change in enumerate(changes):
            self.replayed.take(change, apply(self.replayed.state, change, self._seq, position), ())

    async def _answer(self, question: q.Question[Any]) -> Any:
        match question:
            case q.Validate():
                return await self._code.validate(question)
            case q.Rewrite(direction, text):  # The log holds input as it was rewritten.
                return text if direction == "input" else await self._code.rewrite(question)
            case q.RewriteFile(file):
                return file
            case q.Parse():
                parsed, result = await self._code.parse(question), self._playback.recording.result
                if result and result.content == question.text and parsed != await self._code.parse(question):
                    return q.Parsed(result.output)  # The type makes something up, such as an id.
                return parsed
            case q.Recall(excerpts):
                return await self._history.read(self._log.key, excerpts)
            case q.Read(message):
                return await text_of(self._log.store, message)
            case q.Reread(task_id, record):
                return await self._log.entries_of(task_id, record)
            case q.Close(turns):
                return [q.Closed(self._steps_of(number)) for number in turns]
            case q.Halt(turns):
                return list(turns)
            case q.IsServed():
                return True
            case q.Seen():
                return False
        raise NotImplementedError(question)


async def _never_sent(report: Report, turn: Turn) -> bool:
    return False
