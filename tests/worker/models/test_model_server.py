"""The test server is checked with OpenAI's own client, so that it and our client cannot share a mistake."""

import openai
import pytest

from tests.support.model_server import Calls, ModelServer

USER = {"role": "user", "content": "Hi"}
ANSWER = {"role": "assistant", "content": "Hello"}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "1"}


def calling(name="add", arguments="{}"):
    call = {"id": "a", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def offered(*names):
    return [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names]


@pytest.mark.parametrize("streamed", [True, False])
def test_the_openai_client_understands_it(streamed):
    with (
        ModelServer(lambda _: Calls(("add", {"a": 1}), content="Adding.")) as server,
        openai.OpenAI(base_url=server.url, api_key="none") as client,
    ):
        if streamed:
            options = {"include_usage": True}
            with client.chat.completions.stream(model="m", messages=[USER], stream_options=options) as stream:
                completion = stream.get_final_completion()
        else:
            completion = client.chat.completions.create(model="m", messages=[USER])
    message = completion.choices[0].message
    assert (message.content, message.tool_calls[0].function.arguments) == ("Adding.", '{"a": 1}')
    assert completion.usage.prompt_tokens > 0


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"messages": [USER, calling(), USER]}, "call without a result"),
        ({"messages": [USER, RESULT]}, "result without a call"),
        ({"messages": [USER, calling(name="a b"), RESULT]}, "illegal tool name"),
        ({"messages": [USER, calling(arguments="{"), RESULT]}, "invalid JSON"),
        ({"messages": [USER, {"role": "system", "content": "x"}]}, "late system"),
        ({"messages": [USER, USER]}, "alternate"),
        ({"messages": [USER, ANSWER]}, "ends in assistant"),
        ({"tools": []}, "empty tools"),
        ({"tools": offered("a", "a")}, "duplicate"),
        ({"tools": offered("é")}, "illegal tool name"),
        ({"tools": offered("a"), "response_format": {"type": "json_object"}}, "response_format"),
    ],
)
def test_it_refuses_what_real_servers_refuse(fields, reason):
    with (
        ModelServer(lambda _: "Hello") as server,
        openai.OpenAI(base_url=server.url, api_key="none") as client,
        pytest.raises(openai.BadRequestError, match=reason),
    ):
        client.chat.completions.create(**{"model": "m", "messages": [USER], **fields})
    assert len(server.rejections) == 1
