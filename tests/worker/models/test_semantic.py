import pickle

import pytest

from teambus_protocol.schema.errors import InvalidInput, ModelError
from teambus_protocol.schema.messages import AssistantMessage, ToolCall, ToolMessage, UserMessage
from teambus_worker.agent.strict_routing import as_choice
from teambus_worker.models.base import Route
from teambus_worker.models.semantic import SemanticRouter
from tests.worker.models.asking import Sink, ask, calls_of, request

ROUTES = (
    Route("chef", "chef", "Gives recipes and cooking advice", "transfer_to_chef", {}),
    Route("mechanic", "mechanic", "Diagnoses faults in cars", "forward_task_to_member", {"member_id": "mechanic"}),
)
QUESTION = UserMessage("How long should I bake a potato?")


def step(agent, tool, result, content=""):
    return AssistantMessage(content, (ToolCall(tool, tool),), agent), ToolMessage(tool, tool, result)


ROUTED = (QUESTION, *step("triage", "transfer_to_chef", "Transferred."))
BACK = step("chef", "transfer_back_to_triage", "Transferred.")


async def routed(*messages, routes=ROUTES, **options):
    router = pickle.loads(pickle.dumps(SemanticRouter(**options)))
    await router.open()
    return await ask(router, *messages, agent_name="triage", routes=routes)


async def test_each_new_request_goes_to_the_nearest_role():
    assert calls_of(await routed(QUESTION)) == [("transfer_to_chef", {})]
    later = await routed(*ROUTED, AssistantMessage("An hour.", agent_name="chef"), UserMessage("My brakes squeal"))
    assert calls_of(later) == [("forward_task_to_member", {"member_id": "mechanic"})]


@pytest.mark.parametrize(
    "work",
    [
        (AssistantMessage("An hour.", agent_name="chef"),),
        (*step("chef", "look_up", "60", "Looking."), AssistantMessage("An hour.", agent_name="chef"), *BACK),
        step("chef", "transfer_back_to_triage", "Transferred.", "An hour."),
        (*step("chef", "look_up", "An hour."), *BACK),
    ],
)
async def test_a_colleagues_answer_is_relayed_word_for_word(work):
    message = (await routed(*ROUTED, *work)).message
    assert (message.content, message.calls) == ("An hour.", ())


async def test_a_delegations_result_is_relayed():
    assert (await routed(QUESTION, *step("triage", "run_member_agents", "An hour."))).message.content == "An hour."


async def test_a_request_handed_back_is_routed_once_and_no_more():
    assert calls_of(await routed(QUESTION, *BACK)) == [("transfer_to_chef", {})]
    assert (await routed(*ROUTED, *BACK)).message.content == "chef handed the request back without an answer."


async def test_when_nothing_is_close_it_says_what_the_team_can_do():
    far = UserMessage("Who won the 1998 World Cup?")
    assert "- chef: Gives recipes and cooking advice\n- mechanic" in (await routed(far)).message.content
    assert (await routed(far, threshold=-1)).message.calls


async def test_strict_routing_gets_the_nearest_however_far():
    choice = as_choice(request(QUESTION, routes=ROUTES))
    assert calls_of(await SemanticRouter(threshold=1).complete(choice, Sink())) == [("transfer_to_chef", {})]


async def test_an_agent_with_no_colleagues_cannot_use_it():
    with pytest.raises(ModelError, match="only routes"):
        await routed(QUESTION, routes=())


def test_a_threshold_is_a_cosine():
    with pytest.raises(InvalidInput, match="from -1 to 1"):
        SemanticRouter(threshold=50)
