"""Images and documents, from a task or a tool to whichever member needs them."""

import json

import pytest

from teambus import (
    Agent,
    Attachment,
    FunctionAgent,
    InvalidInput,
    OpenAIChat,
    SwarmCenterTeam,
    SwarmTeam,
    Team,
    Workflow,
)
from teambus.testing import ScriptedModel, call
from tests.support.files import picture, times_sent
from tests.support.model_server import Calls, failure, in_turn
from tests.support.streams import copies_of

pytestmark = pytest.mark.usefixtures("bus")
PHOTO = Attachment(picture(mark=b"photo-mark"), "image/png", "dent.png")
PDF = Attachment(picture(format="PDF"), "application/pdf", "bill.pdf")


def agent(name, server, **options):
    return Agent(name, model=OpenAIChat("m", base_url=server.url, retries=0), **options)


def alone(*arguments, **options):
    return SwarmTeam([agent("a", *arguments, **options)], name="t", processes=False)


def has_parts(body):
    return any(isinstance(message["content"], list) for message in body["messages"])


async def test_each_kind_of_file_reaches_the_model_in_its_own_form(serve, tmp_path):
    server = serve(lambda _: "ok")
    (tmp_path / "really-a.png").write_bytes(jpeg := picture(format="JPEG"))
    (tmp_path / "notes.csv").write_bytes("name;größe\r\nZoë;1\r\n".encode("utf-16"))
    archive = Attachment(b"PK\3\4" + bytes(range(256)) * 9, "application/zip", "all.zip")
    async with alone(server) as team:
        await team.run("Look", attachments=[tmp_path / "really-a.png", str(tmp_path / "notes.csv"), PDF, archive])
    text, image, document = server.requests[0]["messages"][1]["content"]
    assert image["image_url"]["url"].startswith("data:image/jpeg;base64,") and times_sent(jpeg, image) == 1
    assert document["file"]["filename"] == "bill.pdf" and times_sent(PDF.data, document) == 1
    assert '<document name="notes.csv">\nname;größe\nZoë;1\n' in text["text"]
    assert "[Attached: all.zip (application/zip). You cannot open files of this type.]" in text["text"]


@pytest.mark.parametrize("mode", ["route", "coordinate", "collaborate"])
async def test_a_nested_member_gets_the_files_of_this_task_and_of_earlier_ones(serve, client, mode):
    def lead(body):
        if body["messages"][-1]["role"] == "tool":
            return "done"
        tool = body["tools"][0]["function"]
        members = tool["parameters"]["properties"].get("member_id", {}).get("enum", [""])
        return Calls((tool["name"], {"member_id": members[0], "task_description": "Look."}))

    eyes, model = serve(lambda _: "a dent"), OpenAIChat("m", base_url=serve(lead).url)
    inner = Team(members=[agent("eyes", eyes)], mode=mode, model=model, name="inner")
    async with Team(members=[inner], mode=mode, model=model, name="outer", processes=False) as team:
        await team.run("", session_id="s", attachments=[PHOTO])
        await team.run("And its colour?", session_id="s")
        assert (await team.session("s").history())[0].content == "[Attached: dent.png (image/png)]"
    assert [times_sent(PHOTO.data, request) for request in eyes.requests] == [1, 1]
    assert await copies_of("photo-mark", client) == {"sessions": 1}


async def test_a_tools_file_reaches_its_agent_and_a_colleague_and_is_erased(serve, client):
    def camera() -> list:
        return ["Taken.", PHOTO]

    triage = serve(in_turn(Calls(("transfer_to_scout", {})), "fine"))
    scout = serve(in_turn(Calls(("camera", {})), "a dent"))
    members = agent("triage", triage), [agent("scout", scout, tools=[camera])]
    async with SwarmCenterTeam(*members, name="t", processes=False) as team:
        events = [event async for event in team.stream("Go", session_id="s")]
        assert [each.attachments for each in await team.session("s").history() if each.attachments] == [(PHOTO,)]
        assert await copies_of("photo-mark", client) == {"sessions": 1}
        await team.session("s").delete()
    assert await copies_of("photo-mark", client) == {}
    assert times_sent(PHOTO.data, scout.requests[1]) == times_sent(PHOTO.data, triage.requests[1]) == 1
    [step] = [event.to_dict() for event in events if event.type == "tool_call"]
    assert step["content"] == "Taken.\n[Attached: dent.png (image/png)]"
    assert step["attachments"] == [{"name": "dent.png", "media_type": "image/png", "size": len(PHOTO.data)}]


async def test_a_file_larger_than_a_message_is_forked_and_erased_with_its_session(serve, client):
    server, large = serve(lambda _: "ok"), picture(side=900, mark=b"photo-mark")
    async with alone(server) as team:
        await team.run("Look", session_id="s", attachments=[Attachment(large, "image/png")])
        fork = await team.session("s").fork()
        await team.session("s").delete()
        await team.run("Again", session_id=fork.id)
        assert len(large) > 2**21 and times_sent(large, server.requests[1]) == 1
        await fork.delete()
    assert await copies_of("photo-mark", client) == {}


@pytest.mark.parametrize(
    "refusal",
    [
        failure(500, "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj"),
        failure(400, "Invalid content type. image_url is only supported by certain models."),
        failure(400, "m is not a multimodal model"),
        failure(404, "No endpoints found that support image input"),
    ],
)
async def test_a_model_that_cannot_see_gets_a_note_and_is_not_tried_again(serve, refusal):
    server = serve(lambda body: refusal if has_parts(body) else body["messages"][-1]["content"])
    async with alone(server) as team:
        for _ in range(2):
            result = await team.run("Look", attachments=[PHOTO])
            assert result.content == "Look\n\n[Attached: dent.png (image/png). You cannot see it.]"
    assert [*map(has_parts, server.requests)] == [True, False, False]


async def test_one_broken_image_neither_ends_its_session_nor_blinds_the_model(serve):
    broken = Attachment(PHOTO.data[:40], "image/png")
    server = serve(lambda body: failure(400, "Could not decode.") if times_sent(broken.data, body) else "ok")
    async with alone(server) as team:
        await team.run("Look", attachments=[broken])
        await team.run("Look", attachments=[PHOTO])
    assert times_sent(PHOTO.data, server.requests[-1]) == 1


async def test_a_request_holds_only_the_latest_twenty_files(serve):
    server = serve(lambda _: "ok")
    async with alone(server) as team:
        for first in (0, 15):
            files = [Attachment(picture(n), "image/png", f"{n}.png") for n in range(first, first + 15)]
            await team.run("Look", session_id="s", attachments=files)
    assert [times_sent(picture(n), server.requests[1]) for n in range(30)] == [0] * 10 + [1] * 20
    assert "9.png (image/png). It is no longer shown" in json.dumps(server.requests[1])


async def test_code_and_scripted_models_get_the_data():
    async def weigh(message, ctx):
        return str([len(file.data) for said in await ctx.history() for file in said.attachments])

    async def flow(message, ctx):
        return (await ctx.call("1", "weigh", "Go")).content + (await ctx.call("2", "peek", "Go")).content

    peek = Agent("peek", model=ScriptedModel(lambda request: str(request.messages[-1].attachments == (PHOTO,))))
    async with Workflow(flow, [FunctionAgent("weigh", weigh), peek]) as team:
        assert (await team.run("Go", attachments=[PHOTO])).content == f"[{len(PHOTO.data)}]True"


@pytest.mark.parametrize(
    ("attachments", "cause"),
    [
        ("photo.png", "must be a list"),
        (["no-such.png"], "No such file"),
        (["."], "Is a directory"),
        ([b"bytes"], "with its data as bytes"),
        ([Attachment(b"", "image/png")], "is empty"),
        ([Attachment(b"x", 'png"')], "is not a media type"),
        ([PHOTO] * 21, "more than 20"),
        ([Attachment(bytes(11 << 20), "a/b")] * 2, "limit of 20 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_attachment_is_refused_at_once(client, attachments, cause):
    with pytest.raises(InvalidInput, match=cause):
        await client.submit("no team is needed", "Look", attachments=attachments)


async def test_a_tools_file_past_the_limit_is_an_error_for_the_model():
    def dump() -> Attachment:
        return Attachment(bytes(21 << 20), "a/b")

    model = ScriptedModel(lambda request: request.messages[-1].content if request.number else call("dump"))
    async with SwarmTeam([Agent("a", model=model, tools=[dump])], processes=False) as team:
        assert "limit of 20 MiB" in (await team.run("Go")).content
