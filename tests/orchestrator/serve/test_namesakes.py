"""Two teams of one name."""

import pytest

from teambus import FunctionAgent, SwarmTeam

LIVE = """
    from teambus import FunctionAgent, SwarmTeam
    team = SwarmTeam([FunctionAgent("desk", lambda _: "live")], name="support")
"""
SCRIPTS = {
    "agent": 'SwarmTeam([Agent("desk", model=script)], name="support")',
    "fallback": 'SwarmTeam([Agent("desk", model=[script, script])], name="support", processes=False)',
    "nested": 'Team([SwarmTeam([Agent("desk", model=script)])], mode="route", model=forward, name="support")',
}


@pytest.mark.parametrize("kind", SCRIPTS)
def test_a_scripted_team_keeps_apart_from_the_live_one_in_its_folder(cli, kind):
    cli.start("up", cli.write("live.py", LIVE))
    code = f"""
        import time
        from teambus import *
        from teambus.testing import ScriptedModel, call
        script = ScriptedModel(["scripted"])
        forward = ScriptedModel([call("forward_task_to_member", member_id="team_desk")])
        team = {SCRIPTS[kind]}
        print("answers", {{team.print_response("Hi", stream=False).content for _ in range(6)}}, "ready", flush=True)
        time.sleep(100)
    """
    test = cli.start_python(cli.write("test_support.py", code), ready="ready")
    answers = cli.json("submit", "support", "--file", cli.write("tasks.txt", "Hi\n" * 6))
    assert "answers {'scripted'}" in test.output and "runs apart" in test.output
    assert {answer["content"] for answer in answers} == {"live"}


def test_a_script_says_whether_its_team_differs_from_the_live_one(cli):
    cli.start("up", cli.write("live.py", LIVE))
    same, other = (f'{code}\n    team.print_response("Hi")' for code in (LIVE, LIVE.replace('"live"', '"edited"')))
    assert "differs" not in cli.python(cli.write("same.py", same)).stderr
    assert "differs from this one in the member desk" in cli.python(cli.write("other.py", other)).stderr


@pytest.mark.parametrize("processes", [False, True])
async def test_a_team_that_is_built_again_replaces_the_old_one_and_keeps_its_sessions(processes):
    def cell(answer):
        return SwarmTeam([FunctionAgent("a", lambda _: answer)], name="cell", processes=processes)

    async with cell("old") as old:
        await old.run("Hi", session_id="s")
        async with cell("new") as new:
            assert {(await team.run("Hi")).content for team in [new, old] * 5} == {"new"}
            assert len(await new.session("s").history()) == 2
        assert (await old.run("Hi")).content == "old"
