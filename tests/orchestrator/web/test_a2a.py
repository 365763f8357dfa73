"""Teams over A2A, as the SDK's own client sees them."""

import contextlib
import uuid

import httpx
import pytest
from a2a import types as a2a
from a2a.client import ClientConfig, create_client
from a2a.utils import errors

from tests.orchestrator.web.site import Site
from tests.support.commands import until
from tests.support.files import picture

TEAMS = ["support", "echo", "asking", "guarded", "form", "bank"]
State = a2a.TaskState


@contextlib.asynccontextmanager
async def caller(site, team, **config):
    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
        yield await create_client(f"{site.url}/a2a/{team}", ClientConfig(httpx_client=http, **config))


def saying(text, *files, after=None, **fields):
    fields = {"message_id": uuid.uuid4().hex, **({"task_id": after.id} if after else {}), **fields}
    return a2a.SendMessageRequest(message=a2a.Message(role="ROLE_USER", parts=[{"text": text}, *files], **fields))


async def send(site, team, request, **config):
    async with caller(site, team, streaming=False, **config) as client:
        [event] = [event async for event in client.send_message(request)]
    return event.task


async def look_up(site, team, task):
    async with caller(site, team) as client:
        return await client.get_task(a2a.GetTaskRequest(id=task.id))


def answer(task):
    assert task.status.state == State.TASK_STATE_COMPLETED, task
    return task.artifacts[0].parts[0].text


def said(task):
    return task.status.message.parts[0].text


def test_the_card_names_the_specialists_and_the_address_that_was_asked(site):
    card = site.ask("/a2a/support/.well-known/agent-card.json").json
    assert [skill["name"] for skill in card["skills"]] == ["support", "orders", "refunds"]
    assert card["supportedInterfaces"][0]["url"] == f"{site.url}/a2a/support"
    missing = site.ask("/a2a/suport/.well-known/agent-card.json")
    assert missing.status == 404 and "support" in missing.text


async def test_a_context_is_a_session_and_a_message_sent_twice_is_one_task(site):
    first = await send(site, "echo", request := saying("note once"))
    assert (await send(site, "echo", request)).id == first.id
    assert (site.cli.folder / "notes").read_text().split().count(first.id) == 1
    assert site.result(first.id)["session_id"] == first.context_id
    assert "note once" in answer(await send(site, "echo", saying("mirror", context_id=first.context_id)))
    assert answer(await send(site, "echo", saying("Bye", message_id=request.message.message_id))) == "You said: Bye"


async def test_streamed_text_that_is_retracted_is_replaced(site):
    start, hold, text, states = site.hold("a-start"), site.hold("a"), "", []
    async with caller(site, "echo") as client:
        async for event in client.send_message(saying("draft a")):
            if event.HasField("task"):
                start.release()
            elif event.HasField("status_update"):
                states.append(event.status_update.status.state)
            else:
                text = text * event.artifact_update.append + event.artifact_update.artifact.parts[0].text
                if text == "A false start":
                    hold.release()
    assert (text, states[-1]) == ("You said: draft a", State.TASK_STATE_COMPLETED)


async def test_a_question_is_input_required_and_an_answer_sent_twice_answers_one(site):
    task = await send(site, "asking", saying("Which? Why?"))
    assert (task.status.state, said(task)) == (State.TASK_STATE_INPUT_REQUIRED, "Which?")
    reply = saying("This one", after=task)
    assert said(await send(site, "asking", reply)) == said(await send(site, "asking", reply)) == "Why?"
    assert answer(await send(site, "asking", saying("Because", after=task))) == "This one and Because"
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await send(site, "asking", saying("More", after=task))


async def test_a_file_is_an_attachment_and_a_typed_answer_is_data(site):
    task = await send(
        site, "form", saying("Read it", {"raw": picture(), "filename": "a.png", "media_type": "image/png"})
    )
    assert list(task.artifacts[0].parts[0].data.struct_value["files"]) == ["a.png"]
    with pytest.raises(errors.ContentTypeNotSupportedError, match="bytes"):
        await send(site, "form", saying("Read it", {"url": f"{site.url}/healthz"}))


async def test_a_tools_file_is_an_artifact(site):
    receipt, _ = (await send(site, "bank", saying("receipt"))).artifacts
    assert receipt.parts[0].filename == "receipt.png"
    assert httpx.get(receipt.parts[0].url, trust_env=False).content == picture(side=64)


def test_a_request_of_the_older_version_is_answered(site):
    message = {"messageId": "old", "role": "user", "kind": "message", "parts": [{"kind": "text", "text": "Hi"}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    assert site.ask("/a2a/echo", call).json["result"]["artifacts"][0]["parts"][0]["text"] == "You said: Hi"


async def test_a_cancel_ends_the_task_and_other_teams_cannot_see_it(site):
    hold = site.hold("order-7")
    task = await send(site, "support", saying("Where is 7?"), polling=True)
    hold.wait()
    with pytest.raises(errors.TaskNotFoundError):
        await look_up(site, "echo", task)
    async with caller(site, "support") as client:
        assert (await client.cancel_task(a2a.CancelTaskRequest(id=task.id))).status.state == State.TASK_STATE_CANCELED
    assert site.result(task.id)["status"] == "cancelled"


async def test_a_failure_gives_its_cause_and_a_refusal_is_a_rejection(site):
    failed, refused = (
        await send(site, "echo", saying("note and fail")),
        await send(site, "guarded", saying("forbidden")),
    )
    assert failed.status.state == State.TASK_STATE_FAILED and "out of credit" in said(failed)
    assert (refused.status.state, said(refused)) == (State.TASK_STATE_REJECTED, "Not here.")


async def test_tasks_are_listed_in_pages(site):
    ids = [(await send(site, "echo", saying(word, context_id="listed"))).id for word in "abc"]
    async with caller(site, "echo") as client:
        first = await client.list_tasks(a2a.ListTasksRequest(context_id="listed", page_size=2))
        rest = await client.list_tasks(a2a.ListTasksRequest(context_id="listed", page_token=first.next_page_token))
    assert [task.id for task in [*first.tasks, *rest.tasks]] == ids[::-1]
    assert (first.total_size, rest.next_page_token) == (3, "")


async def test_callers_decide_approvals_only_where_they_are_let(site):
    task = await send(site, "support", saying("refund 5"), polling=True)
    await until(lambda: site.cli.json("approvals", env=site.env))
    assert (await look_up(site, "support", task)).status.state == State.TASK_STATE_WORKING
    with pytest.raises(errors.UnsupportedOperationError, match="asked you nothing"):
        await send(site, "support", saying("approve", after=task))

    trusting = Site(site.cli, env=site.env, options=["--a2a-approvals"])
    assert '"order_id": 5' in said(await look_up(trusting, "support", task))
    for unclear in "yes", "approve unless it is large", "approve 0123456789abcdef":
        with pytest.raises(errors.InvalidParamsError, match="Nothing was decided"):
            await send(trusting, "support", saying(unclear, after=task))
    assert answer(await send(trusting, "support", saying("Approve.", after=task))) == "Refunded 20.00 for order 5."
    task = await send(trusting, "support", saying("refund 6"))
    assert "Reason: It came." in answer(await send(trusting, "support", saying("deny: It came.", after=task)))


async def test_a_task_outlives_its_web_server_and_another_goes_on_with_it(site):
    doomed, hold = Site(site.cli, env=site.env), site.hold("order-8")
    task = await send(doomed, "support", request := saying("Where is 8?"), polling=True)
    hold.wait()
    doomed.server.kill()
    assert (await send(site, "support", request, polling=True)).id == task.id
    async with caller(site, "support") as client:
        async for event in client.subscribe(a2a.SubscribeToTaskRequest(id=task.id)):
            if event.HasField("task"):
                hold.release()
    assert event.status_update.status.state == State.TASK_STATE_COMPLETED
    assert [event["tool"] for event in site.events(task.id) if event["type"] == "tool_call"].count("order_status") == 1


@pytest.mark.parametrize("path", ["/a2a/echo", "/mcp"])
def test_the_guards_apply(site, path):
    locked = Site(site.cli, env=site.env | {"TEAMBUS_WEB_TOKEN": "a-long-and-secret-token"})
    assert locked.ask(path, {}, headers={"Authorization": None}).status == 401
    assert site.ask(path, {}, headers={"Host": "evil.example"}).status == 403
    assert site.ask(path, {}, headers={"Origin": "https://evil.example"}).status == 403
    assert site.ask(path, b"", headers={"Content-Length": str(40 << 20)}).status == 413
