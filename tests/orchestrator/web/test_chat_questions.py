import pytest

TEAMS = ["asking"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_question_is_the_reply_and_the_sessions_next_message_answers_it(site, stream):
    def say(text, key=None):
        headers = {"X-Teambus-Session": f"s{stream}"} | ({"Idempotency-Key": f"{key}{stream}"} if key else {})
        messages = [{"role": "user", "content": text}]
        reply = site.openai().chat.completions.create(
            model="asking", messages=messages, stream=stream, extra_headers=headers
        )
        if stream:
            return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
        return reply.choices[0].message.content

    assert say("Which? Why?") == "Which?"
    assert say("This one", "first") == say("This one", "first") == "Why?"
    assert say("Because", "second") == say("Because", "second") == "This one and Because"
    assert say("When?") == "When?"
