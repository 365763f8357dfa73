import pytest

from teambus import InvalidInput, NotFound
from tests.support.asking import APP
from tests.support.commands import until, wait_until

pytestmark = pytest.mark.usefixtures("bus")


def test_a_nested_members_questions_are_listed_and_answered_from_the_command_line(cli):
    cli.start("up", APP)
    waiter = cli.start("submit", "asking", "Which? Why?", "--id", "t", "--session", "s", ready="teambus answer")
    [first] = cli.json("questions", "asking")
    assert (first["text"], first["task_id"], first["session_id"], first["agent_name"]) == ("Which?", "t", "s", "clerk")
    assert [row["status"] for row in cli.json("tasks", "--status", "waiting")] == ["waiting"]
    assert cli.json("tasks", "--status", "awaiting_approval") == cli.json("approvals") == []

    assert "is a question" in cli("approve", first["id"], status=2).stderr
    assert "empty" in cli("answer", first["id"], " ", status=2).stderr
    cli("answer", first["id"], "This one")
    assert "already answered" in cli("answer", first["id"], "That one", status=2).stderr
    [second] = wait_until(lambda: cli.json("questions"))
    cli("answer", second["id"], "-", input="Because")
    waiter.wait_for("This one and Because")


@pytest.mark.parametrize("team_is_up", [True, False])
async def test_an_answer_to_a_cancelled_task_or_to_nothing_is_refused(cli, client, team_is_up):
    up = cli.start("up", APP)
    task = await client.submit("asking", "Which?")
    [question] = await until(client.questions)
    if not team_is_up:
        up.terminate()
        up.wait()
    await task.cancel()
    with pytest.raises(InvalidInput, match="was cancelled"):
        await client.answer(question.id, "This one")
    with pytest.raises(NotFound, match="`teambus questions` lists"):
        await client.answer("nothing", "This one")
    with pytest.raises(InvalidInput, match="no status 'parked'"):
        client.tasks(status="parked")
