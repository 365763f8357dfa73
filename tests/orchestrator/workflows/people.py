"""What people do to a workflow's task."""

import pytest

from teambus import TaskCancelled, TaskFailed
from tests.support.commands import until


async def answer(client, text):
    [question, *_] = await until(client.questions)
    await client.answer(question.id, text)
    return question


async def failure_of(task):
    with pytest.raises(TaskFailed) as raised:
        await task.result()
    return raised.value.result.error


async def cancelled(task):
    await task.cancel()
    assert await task.status() == "cancelled"
    with pytest.raises(TaskCancelled) as raised:
        await task.result()
    return raised.value.result


async def waits_for(task, kind):
    async def is_waiting():
        return any(wait.kind == kind for wait in (await task.view()).waits)

    await until(is_waiting)


def codes(result):
    return [warning.code for warning in result.warnings]
