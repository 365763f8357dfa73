"""Reading the earlier tasks of a turn's conversation, from its history or from the session's archive."""

from collections.abc import AsyncIterator, Iterator, Sequence

from msgspec.structs import replace

from teambus_protocol.schema import wording
from teambus_protocol.schema.attachments import mention
from teambus_protocol.schema.earlier import EarlierTasks
from teambus_protocol.schema.messages import AssistantMessage, Message, UserMessage, split_tasks
from teambus_protocol.storage.history import HistoryReader
from teambus_worker.models.history import calls_in, grouped, told

PastTask = Sequence[Message]
_TASKS_IN_A_READ = 32


class Past:
    """Its tasks are numbered from 0 to `count`. The turn's own task, `current`, follows them."""

    def __init__(self, reader: HistoryReader, key: str, earlier: EarlierTasks, history: Sequence[Message]) -> None:
        self._reader, self._key = reader, key
        self.earlier = earlier
        *self._in_history, self.current = split_tasks(history)
        self.copies = len(self._in_history) if earlier.history_repeats_archive else 0
        """How many tasks of the turn's history are only copies of archived ones."""
        del self._in_history[: self.copies]
        self.count = earlier.archived + len(self._in_history)

    async def tasks(self, start: int, stop: int) -> list[PastTask]:
        if start >= self.earlier.archived:
            return list(self._in_history[start - self.earlier.archived : max(stop - self.earlier.archived, 0)])
        return [task async for task in self.each_task(start, stop)]

    async def each_task(self, start: int, stop: int) -> AsyncIterator[PastTask]:
        """Oldest first, and with few in memory at once."""
        earlier = self.earlier
        if start < earlier.archived:
            wanted = earlier.archived_by_now - start
            archived = await self._reader.latest_archived(self._key, earlier.archive, earlier.key, wanted)
            archived = archived[: min(stop, earlier.archived) - start]
            for first in range(0, len(archived), _TASKS_IN_A_READ):
                excerpts = [each for task in archived[first : first + _TASKS_IN_A_READ] for each in task.excerpts]
                for task in split_tasks(await self._reader.read(self._key, excerpts)):
                    yield self._with_own_name(task)
        for task in self._in_history[max(start - earlier.archived, 0) : max(stop - earlier.archived, 0)]:
            yield task

    def _with_own_name(self, task: PastTask) -> PastTask:
        team, agent = self.earlier.own_names or ("", "")
        is_ours = isinstance(answer := task[-1], AssistantMessage) and team and answer.agent_name == team
        return [*task[:-1], replace(answer, agent_name=agent)] if is_ours else task


def in_words(task: PastTask) -> Iterator[tuple[Message, str]]:
    """Yields each thing that was said or found in a task, with the message that holds it."""
    for group in grouped(task):
        head = group[0]
        if not isinstance(head, AssistantMessage):
            who = wording.sent_by(head.trigger) if isinstance(head, UserMessage) and head.trigger else "The user said:"
            yield head, f"{who} {head.content}{_files_of(head)}"
            continue
        name = head.agent_name or "The team"
        if head.content.strip():
            yield head, f"{name} said: {head.content}"
        for call, result in calls_in(group):
            if result.transfer is None and result.kind != "recalled":  # That only repeats what is elsewhere.
                yield result, told(name, call, result)
    if ending := getattr(task[0], "unanswered", None):
        yield AssistantMessage(), f"(That request {'was cancelled' if ending == 'cancelled' else 'failed'}.)"


def _files_of(message: Message) -> str:
    return f" {mention(message.attachments)}" if message.attachments else ""
