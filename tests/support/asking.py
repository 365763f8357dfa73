"""A team whose agent, two leaders down, asks the user each question that the task's message lists."""

from teambus import Agent, Team
from teambus.testing import ScriptedModel, call
from tests.support.desk import this_task


def ask(request):
    message, since = this_task(request)
    answers, questions = [said.content for said in since if said.role == "tool"], message.split()
    return call("ask_user", question=questions[len(answers)]) if questions[len(answers) :] else " and ".join(answers)


def routing_to(member):
    return {"mode": "route", "model": ScriptedModel(lambda _: call("forward_task_to_member", member_id=member))}


inner = Team([Agent("clerk", model=ScriptedModel(ask), ask_user=True)], name="inner", **routing_to("clerk"))
team = Team([inner], name="asking", **routing_to("inner"))
APP = "tests.support.asking:team"
