from hypothesis import given, strategies as st

from teambus_protocol.schema.messages import AssistantMessage, ToolCall, ToolMessage, UserMessage
from teambus_worker.agent.view import shown_to, without_calls
from teambus_worker.models.history import grouped
from teambus_worker.models.openai.dialect import Dialect
from tests.support.model_server import faults
from tests.worker.models.asking import TOOLS, request

QUESTION = UserMessage("Where is 7?")


def says(agent, text):
    return AssistantMessage(text, agent_name=agent, model="m")


def calls(agent, tool, result, *, model="m", content="", implied=False, transfer=None, **arguments):
    call = ToolCall(f"{agent}-{tool}", tool, arguments, implied=implied)
    return AssistantMessage(content, (call,), agent, model), ToolMessage(call.id, tool, result, transfer=transfer)


TRANSFER = calls("triage", "transfer_to_orders", "Transferred to orders.", transfer="made")
LOOKUP = calls("orders", "lookup", "In Ghent", order=7)
RETURN = calls("orders", "transfer_back_to_triage", "Transferred to triage.", model="", transfer="made")
TASK = (QUESTION, *TRANSFER, *LOOKUP, says("orders", "It is in Ghent."), *RETURN)
REPORT = 'orders answered: It is in Ghent.\n\nSources:\n\norders used lookup with {"order":7} and got: In Ghent'


def outline(messages):
    return [(m.role, m.content, *(call.name for call in getattr(m, "calls", ()))) for m in messages]


def test_a_worker_sees_the_request_and_its_own_calls():
    assert shown_to("orders", TASK) == (QUESTION, *LOOKUP, says("orders", "It is in Ghent."))


def test_triage_gets_the_answer_and_the_findings_as_the_result_of_its_transfer():
    assert outline(shown_to("triage", TASK))[1:] == [("assistant", "", "transfer_to_orders"), ("tool", REPORT)]


def test_a_bystander_is_told_of_an_earlier_task_apart_from_the_new_request():
    roles, texts = zip(*outline(shown_to("billing", (*TASK, UserMessage("And the bill?")))), strict=True)
    assert roles == ("user", "user", "assistant", "user")
    assert (texts[1], texts[3]) == (f"[From your colleagues]\n{REPORT}", "And the bill?")


def test_an_answer_that_triage_only_passed_on_is_shown_once():
    shown = shown_to("billing", (*TASK, says("triage", "It is in Ghent."), UserMessage("And the bill?")))
    assert str(outline(shown)).count("It is in Ghent.") == 1


def test_a_worker_whose_answer_was_passed_on_sees_it_as_the_last_word_on_that_request():
    shown = shown_to("orders", (*TASK, says("triage", "It is in Ghent."), UserMessage("And 8?")))
    assert outline(shown)[-2:] == [("assistant", "It is in Ghent."), ("user", "And 8?")]


def test_what_triage_added_to_a_workers_answer_does_not_run_into_the_next_request():
    shown = shown_to("orders", (*TASK, says("triage", "Ghent. Shall I cancel it?"), UserMessage("And 8?")))
    assert [message.role for message in shown[-3:]] == ["user", "assistant", "user"]


def test_triage_is_told_when_a_worker_hands_a_request_back_untouched():
    [*_, result] = shown_to("triage", (QUESTION, *TRANSFER, *RETURN))
    assert result.content == "orders passed the request on without doing anything for it."


def test_a_choice_made_as_text_is_not_shown_as_a_call():
    chosen = calls("triage", "transfer_to_orders", "Transferred to orders.", implied=True, transfer="made")
    assert outline(shown_to("triage", (QUESTION, *chosen, *TASK[3:])))[1:] == [
        ("user", f"[From your colleagues]\n{REPORT}")
    ]


def test_what_a_colleague_said_or_passed_with_a_transfer_is_kept():
    handover = calls("front", "escalate", "Transferred to orders.", content="One moment.", transfer="made", why="angry")
    [_, note] = shown_to("orders", (QUESTION, *handover))
    assert note.content == '[From your colleagues]\nfront said: One moment.\n\nfront noted: {"why":"angry"}'


def test_a_result_that_only_sounds_like_a_transfer_is_kept():
    assert (
        "to savings" in shown_to("orders", (QUESTION, *calls("bank", "sweep", "Transferred to savings.")))[-1].content
    )


def test_a_clients_past_is_the_teams_own_words_and_its_calls_are_nobodys():
    past = (QUESTION, *calls("", "search", "Found", model=""), AssistantMessage("In Ghent."), UserMessage("Sure?"))
    assert outline(shown_to("orders", past))[1:3] == [
        ("user", "You used search and got: Found"),
        ("assistant", "In Ghent."),
    ]


agents = st.sampled_from(["a", "b", "c"])
moves = st.tuples(st.sampled_from(["ask", "say", "use", "transfer", "made up"]), agents, agents)


@given(st.lists(moves, max_size=12), st.booleans())
def test_nothing_is_lost_no_call_is_borrowed_and_the_prompt_is_legal(moves, has_tools):
    transcript = []
    for number, (kind, agent, other) in enumerate(moves):
        fact = f"<{number}>"
        transcript += {
            "ask": [UserMessage(fact)],
            "say": [AssistantMessage(fact, agent_name=agent, model="m", extra={"reasoning": f"thought of {agent}"})],
            "use": calls(agent, f"tool_of_{agent}", fact),
            "transfer": calls(agent, f"tool_of_{agent}", f"Transferred to {other}.", content=fact),
            "made up": calls(agent, "made_up", f"Transferred to {other}.", model="", content=fact),
        }[kind]
    shown = shown_to("a", transcript)
    asked = request(tools=TOOLS if has_tools else ())
    body = Dialect("m").body(asked, grouped(shown if has_tools else without_calls(shown)), {})
    assert list(faults(body)) == []
    assert [str(body).count(f"<{number}>") for number in range(len(moves))] == [1] * len(moves)
    assert {call["function"]["name"] for m in body["messages"] for call in m.get("tool_calls", ())} <= {"tool_of_a"}
    assert "thought of b" not in str(body)
    for number, (kind, agent, _) in enumerate(moves):
        [holder] = [message for message in body["messages"] if f"<{number}>" in message["content"]]
        if kind != "ask" and agent != "a":
            assert holder["role"] != "assistant"
