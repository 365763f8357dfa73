from hypothesis import given, strategies as st

from teambus_worker.models.repair.live import LiveText
from teambus_worker.models.repair.reasoning import split_reasoning
from teambus_worker.models.repair.written import written_calls
from tests.worker.models.asking import TOOLS, Sink, request

PIECES = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<function=weather>", "[TOOL_CALLS]", "```", "<th"]
PIECES += ['{"name": "get_time"', *"{}[]<\"' \né.:a"]


@given(st.lists(st.sampled_from(PIECES)), st.integers(1, 9))
def test_whatever_arrives_the_sink_ends_with_the_content(pieces, size):
    text, sink = "".join(pieces), Sink()
    live = LiveText(sink, may_call=True)
    for start in range(0, len(text), size):
        live.add(text[start : start + size])
    content, _ = written_calls(split_reasoning(text, may_be_open=True)[1], request(tools=TOOLS))
    live.settle(content)
    assert sink.text == content


def test_prose_and_code_are_shown_without_waiting_for_the_end():
    for text in "Yes, a < b.", "[1] says so.", "```python\nprint(1)", "<p>Hello</p> there":
        sink = Sink()
        live = LiveText(sink, may_call=True)
        for letter in text:
            live.add(letter)
        assert sink.text == text
