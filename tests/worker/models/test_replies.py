import json

import msgspec
import pytest

from teambus_protocol.schema.errors import ModelError
from teambus_protocol.schema.results import Usage
from teambus_worker.models.repair.completion import CUT_OFF
from tests.support.model_server import Calls, Deltas, Raw, Slow, chunk
from tests.worker.models.asking import Sink, answered, calls_of

DONE = "data: [DONE]\n\n"
OSLO, ROME = ("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})


def fragment(name=None, arguments=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


def whole(message, **fields):
    return json.dumps({"choices": [{"message": message, "finish_reason": "stop"}], **fields}, indent=1)


async def test_text_arrives_in_pieces_with_its_usage():
    completion = await answered(Deltas([{"content": "Hi"}], usage={"prompt_tokens": 7, "completion_tokens": 2}))
    assert (completion.message.content, completion.message.model, completion.usage) == ("Hi", "m", Usage(7, 2))


async def test_an_empty_reply_is_returned_as_it_is():
    assert (await answered("")).message.content == ""


@pytest.mark.parametrize(
    "body",
    [
        ': ping\n\ndata: {"choices": []}\n\nevent: message\nid: 1\n' + chunk({"content": "né"}, "stop") + DONE,
        (chunk({"content": "né"}, "stop") + DONE).replace("\n", "\r\n"),
        "\ufeff" + chunk({"content": "né"}).replace("data: ", "data:").strip() + "\ndata:[DONE]",
        chunk({"content": "né"}, "stop"),
        'data: {"choices": [\ndata: {"delta": {"content": "né"}}]}\n\n' + DONE,
        [bytes([byte]) for byte in ('data: {"choices":[{"delta":{"content":"né"}}]}\n\n' + DONE).encode()],
        chunk({"content": [{"type": "text", "text": "né"}], "tool_calls": None}, "stop") + DONE,
        chunk({"refusal": "né"}, "stop") + DONE,
        chunk({"content": "né"}) + 'data: {"choices":[{"delta":{},"message":{"content":"né"}}]}\n\n' + DONE,
        ["\n", whole({"role": "assistant", "content": "né"}, usage={"prompt_tokens": None})],
    ],
    ids=["noise", "crlf", "terse", "no-done", "multiline", "bytewise", "parts", "refusal", "repeated", "plain"],
)
async def test_every_framing_gives_the_same_reply(body):
    assert (await answered(Raw(body))).message.content == "né"


async def test_a_very_long_line_is_read():
    assert len((await answered(Deltas([{"content": "x" * 5_000_000}]))).message.content) == 5_000_000


async def test_a_reply_too_large_to_store_is_refused():
    with pytest.raises(ModelError, match="16 MiB"):
        await answered(Deltas([{"content": "x" * 17_000_000}]))


async def test_surrogates_are_joined_or_replaced():
    deltas = [{"content": "a\ud83d"}, {"content": "\ude00 \udc00", "note": "\ud800"}]
    completion = await answered(Deltas([*deltas, fragment("weather", '{"city": "\\ud800"}', index=0)]))
    assert (completion.message.content, calls_of(completion)) == ("a😀 \ufffd", [("weather", {"city": "\ufffd"})])
    msgspec.json.encode(completion.message)


@pytest.mark.parametrize(
    "fields",
    [
        lambda call, first: {"index": call, "id": f"c{call}" if first else None},
        lambda call, first: {"id": f"c{call}"} if first else {},
        lambda call, first: {"index": 0, "id": f"c{call}"},
        lambda call, first: {"index": call, "id": ""},
        lambda call, first: {"index": call, "id": "same"},
        lambda call, first: {"index": 0, "id": "same"},
        lambda call, first: {"index": call, "id": f"c{call}{first}"},
        lambda call, first: {},
    ],
    ids=["proper", "no-index", "index-0", "empty-id", "reused-id", "both-reused", "id-per-fragment", "neither"],
)
async def test_calls_are_told_apart_and_get_ids_of_our_own(fields):
    deltas = []
    for call, city in enumerate(["Oslo", "Rome"]):
        deltas.append(fragment("weather", '{"city": ', **fields(call, True)))
        deltas.append(fragment(None, f'"{city}"}}', **fields(call, False)))
    completion = await answered(Deltas(deltas))
    assert calls_of(completion) == [OSLO, ROME]
    assert len({call.id for call in completion.message.calls if len(call.id) == 9}) == 2


async def test_interleaved_calls_and_split_or_repeated_names():
    deltas = [
        fragment("wea", index=0),
        fragment("weather", '{"city":', index=1),
        fragment("ther", '{"city":"Oslo"}', index=0),
        fragment("weather", '"Rome"}', index=1),
    ]
    assert calls_of(await answered(Deltas(deltas))) == [OSLO, ROME]


async def test_calls_in_a_plain_reply_stay_apart():
    calls = [{"id": "", "function": {"name": "get_time", "arguments": ""}}] * 2
    assert calls_of(await answered(Raw(whole({"content": None, "tool_calls": calls})))) == [("get_time", {})] * 2


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"city": "Oslo"}, {"city": "Oslo"}),
        ("", {}),
        (None, {}),
        ("null", {}),
        ('"{\\"city\\": \\"Oslo\\"}"', {"city": "Oslo"}),
        ("{'city': 'Oslo', 'metric': True,}", {"city": "Oslo", "metric": True}),
        ('```json\n{"city": "Oslo"}\n```', {"city": "Oslo"}),
        ('{city: "Oslo", days: 2', {"city": "Oslo", "days": 2}),
        ('{"city": "two\nlines"}', {"city": "two\nlines"}),
        ('{"city": "007", "days": 2,}', {"city": "007", "days": 2}),
        ('{"city": 01234}', {"city": "01234"}),
        ('{"city": " True,} \\n",}', {"city": " True,} \n"}),
        ("""{'city': 'it\\'s "here"\\n'""", {"city": """it's "here"\n"""}),
        ("{city: 1.10}", {"city": "1.10"}),
    ],
)
async def test_arguments_are_taken_in_any_form_and_repaired(given, meant):
    assert calls_of(await answered(Deltas([fragment("weather", given)]))) == [("weather", meant)]


@pytest.mark.parametrize(
    "given",
    [
        "Oslo",
        "[1]",
        "0",
        '{"city": "Os',
        '{"city":',
        '{"city": "Oslo"}{"city": "Rome"}',
        '{"days": NaN}',
        '{"a":' * 101 + "1" + "}" * 101,
        '{"a":' * 5000,
    ],
    ids=lambda text: text[:20],
)
async def test_what_cannot_be_repaired_is_kept_as_the_model_wrote_it(given):
    (call,) = (await answered(Calls(("weather", given)))).message.calls
    assert (call.arguments, call.malformed) == ({}, given)


@pytest.mark.parametrize("given", ['{"city": "Oslo", "days": 1', ""])
async def test_arguments_cut_off_by_length_are_never_completed(given):
    deltas = [fragment("weather", '{"city": "Rome"}', index=0), fragment("weather", given, index=1)]
    first, last = (await answered(Deltas(deltas, "length"))).message.calls
    assert (first.arguments, first.malformed, last.arguments) == ({"city": "Rome"}, None, {})
    assert last.malformed


async def test_an_answer_cut_off_by_length_says_so():
    assert (await answered(Deltas([{"content": "It is"}], "length"))).message.content == "It is" + CUT_OFF


async def test_thinking_that_uses_every_token_is_an_error():
    with pytest.raises(ModelError, match="Raise max_tokens"):
        await answered(Deltas([{"content": "<think>Hmm"}], "length"))


async def test_a_filtered_reply_is_not_an_answer():
    with pytest.raises(ModelError, match="content filter"):
        await answered(Deltas([{"content": "It is"}], "content_filter"))


CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}]",
        CALL.replace("arguments", "parameters"),
        CALL.replace('"', "'"),
        f'{{"type": "function", "function": {CALL}}}',
        f"```json\n{CALL}\n```",
        f"<tool_call>\n{CALL}\n</tool_call>\n",
        f"<tool_call>[{CALL}]",
        f"[TOOL_CALLS] [{CALL}]",
        '[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}',
        f"<|python_tag|>{CALL}",
        '<function=weather>{"city": "Oslo"}</function>',
        "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>",
        f"<think>Ask.</think>\n<tool_call>{CALL}</tool_call>",
    ],
)
async def test_a_call_written_as_text_is_made_and_never_shown(text):
    sink = Sink()
    assert calls_of(await answered(Slow(text, 0.0002), sink=sink)) == [OSLO]
    assert sink.writes == []


async def test_prose_may_come_before_marked_calls():
    text = f"I will look.\n<tool_call>{CALL}</tool_call>\n<tool_call>{CALL.replace('Oslo', 'Rome')}</tool_call>"
    completion = await answered(text)
    assert (completion.message.content, calls_of(completion)) == ("I will look.", [OSLO, ROME])


async def test_written_parameters_take_their_declared_types():
    text = "<function=weather><parameter=city>1.10</parameter><parameter=days>3</parameter></function>"
    assert calls_of(await answered(text)) == [("weather", {"city": "1.10", "days": 3})]


@pytest.mark.parametrize(
    "text",
    [
        f"You could send {CALL} to the server.",
        f"Send this:\n```json\n{CALL}\n```",
        f"{CALL} is what a call looks like.",
        f"A call is written <tool_call>{CALL}</tool_call>",
        f"For example:\n<tool_call>{CALL}</tool_call>",
        f"<tool_call>{CALL}</tool_call> is the form to use.",
        f"```\n<tool_call>{CALL}</tool_call>\n```\nThat is the form.",
        CALL.replace("weather", "unknown"),
        CALL.replace("city", "town"),
        '{"name": "get_time", "description": "A tool"}',
        "[1] is the source.",
        "{}",
        "[]",
        "a < b and <b>c</b> [x] <t",
    ],
)
async def test_a_quoted_or_invalid_call_stays_text(text):
    message = (await answered(Slow(text, 0))).message
    assert (message.content, message.calls) == (text, ())


async def test_a_native_call_leaves_written_ones_alone():
    assert calls_of(await answered(Calls(ROME, content=CALL))) == [ROME]


@pytest.mark.parametrize(
    "deltas",
    [
        [{"content": letter} for letter in "\n<think>secret</think>\n\nIt rains."],
        [{"content": "<think>secret</think>It "}, {"content": "<think></think>rains."}],
        [{"reasoning_content": "sec"}, {"reasoning_content": "ret"}, {"content": "It rains."}],
        [{"reasoning": "secret", "reasoning_content": "secret"}, {"content": "It rains.", "reasoning": None}],
        [{"content": [{"type": "thinking", "thinking": [{"text": "secret"}]}]}, {"content": "It rains."}],
    ],
)
async def test_reasoning_is_never_shown(deltas):
    sink = Sink()
    completion = await answered(Raw([*map(chunk, deltas), DONE]), sink=sink)
    assert (completion.reasoning, "".join(sink.writes)) == ("secret", "It rains.")


@pytest.mark.parametrize(
    "between", ["</think>\n", "</think>", "\n</think>\n\n", " </think>\n", ". </think> ", "</think> "]
)
async def test_a_closing_tag_alone_retracts_what_came_before(between):
    completion = await answered(Slow(f"secret{between}It rains.", 0.001))
    assert (completion.reasoning.rstrip("."), completion.message.content) == ("secret", "It rains.")


@pytest.mark.parametrize(
    "text",
    [
        "End with `</think>`, please.",
        "The <think> tag opens it.",
        "So:\n```\n<think>a</think>\n```",
        "Such models end their notes with </think> and then answer.",
        "The notes end at </think>, and the answer follows.",
        "They close with </thinking>.",
        "A closing tag (</think>) ends them.",
        "Models put their notes between <think> and </think> tags.",
        "Use <think>...</think> for the notes.",
        "模型用 </think> 结束思考。",
    ],
)
async def test_an_answer_may_mention_the_tags(text):
    assert (await answered(Slow(text, 0))).message.content == text
