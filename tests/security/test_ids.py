import pytest

from teambus import Agent, Client, NotFound, SwarmTeam
from teambus.testing import ScriptedModel
from teambus_protocol.schema.ids import token

IDS = [
    *("a", "A", "a.b", "a.*", "a.>", "*", ">", ".", "*.*", "a b", " a", "a\tb", "a\nb", "a\n", "../a", "$JS.API.INFO"),
    "a\r\nPUB b 1\r\nx",
    token("a.b"),  # What another id becomes in a subject.
]


def recalling(name):
    """A team that answers with all that it was told in the session."""
    model = ScriptedModel(lambda request: "|".join(m.content for m in request.messages if m.role == "user"))
    return SwarmTeam([Agent("memory", model=model)], name=name, processes=False)


async def test_ids_that_look_like_subjects_stay_inside_their_own_session(bus):
    async with recalling("desk") as team, Client() as client:
        for number, id in enumerate(IDS):
            await team.run(f"first {number}", session_id=id, task_id=id)
        for number, id in enumerate(IDS):
            assert (await team.run("second", session_id=id)).content == f"first {number}|second"
            result = await client.task(id).result()
            assert (result.task_id, result.session_id, result.content) == (id, id, f"first {number}")
            assert {event.session_id async for event in client.session("desk", id).events(follow=False)} == {id}


async def test_deleting_a_session_named_by_a_wildcard_deletes_no_other(bus):
    wildcards = ["*", ">", "*.*", "a.>"]
    async with recalling("desk") as team, Client() as client:
        for id in ["a", "a.b", *wildcards]:
            await team.run("hello", session_id=id, task_id=id)
        for id in wildcards:
            await client.session("desk", id).delete()
            with pytest.raises(NotFound):
                await client.task(id)
        assert {session.session_id async for session in client.sessions("desk")} == {"a", "a.b"}
        assert [(await client.task(id).result()).content for id in ("a", "a.b")] == ["hello", "hello"]


async def test_a_team_named_by_a_wildcard_sees_nothing_of_another(bus):
    async with recalling("*") as star, recalling("desk") as desk, Client() as client:
        await desk.run("private", session_id="same")
        assert (await star.run("hello", session_id="same")).content == "hello"
        assert {event.team async for event in client.events("*")} == {"*"}


async def test_a_namespace_named_by_a_wildcard_sees_nothing_of_another(bus, monkeypatch):
    async with recalling("desk") as desk:
        await desk.run("private", task_id="known")
        monkeypatch.setenv("TEAMBUS_NAMESPACE", "*")
        async with Client() as client:
            assert await client.agents() == []
            with pytest.raises(NotFound):
                await client.task("known")
