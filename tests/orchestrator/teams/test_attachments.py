"""Images and documents, from a task or a tool to whichever member needs them."""

import json
import re

import pytest

from teambus import (
    Agent,
    Attachment,
    FunctionAgent,
    InvalidInput,
    OpenAIChat,
    Policy,
    SwarmCenterTeam,
    SwarmTeam,
    Team,
    Workflow,
)
from teambus.testing import ScriptedModel, call
from tests.support.files import picture, pictures_in, times_sent, word_file, workbook
from tests.support.model_server import Calls, Deltas, failure, in_turn
from tests.support.streams import copies_of
from tests.worker.knowledge.documents import pdf

pytestmark = pytest.mark.usefixtures("bus")
PHOTO = Attachment(picture(mark=b"photo-mark"), "image/png", "dent.png")
PDF = Attachment(picture(format="PDF"), "application/pdf", "bill.pdf")


def agent(name, server, **options):
    return Agent(name, model=OpenAIChat("m", base_url=server.url, retries=0), **options)


def alone(*arguments, **options):
    return SwarmTeam([agent("a", *arguments, **options)], name="t", processes=False)


def has_parts(body):
    return any(isinstance(message["content"], list) for message in body["messages"])


def unread(result):
    assert {warning.code for warning in result.warnings} <= {"file_not_read"}
    return [re.search(r"all of (\S+)", warning.message)[1] for warning in result.warnings]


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
    assert "notes.csv:\n<document>\nname;größe\nZoë;1\n" in text["text"]
    assert "[Attached: all.zip (application/zip). You cannot see it." in text["text"]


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
            assert result.content.startswith("[Attached: dent.png (image/png). You cannot see it.")
            assert result.content.endswith("]\n\nLook")
            assert unread(result) == ["dent.png"]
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
    assert "9.png (image/png). You cannot see it. Only the latest 20" in json.dumps(server.requests[1])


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


def like_ollama(body):
    return failure(400, "invalid message format") if '"type": "file"' in json.dumps(body) else "ok"


async def test_a_word_file_and_a_pdf_that_the_server_refuses_go_as_text(serve):
    files = [Attachment(word_file("Rent is 900."), "application/pdf", "scan.pdf"), Attachment(pdf("Total 42"), "a/b")]
    async with alone(server := serve(like_ollama)) as team:
        result = await team.run("Look", attachments=files, task_id="t")
    said = server.requests[-1]["messages"][-1]["content"]
    assert "Rent is 900." in said and "Total 42" in said and not result.warnings


async def test_one_users_refused_pdf_does_not_keep_anothers_from_being_sent(serve):
    bad = Attachment(b"%PDF-1.4 nothing", "application/pdf", "bad.pdf")
    server = serve(lambda body: failure(400, "This file is not supported") if times_sent(bad.data, body) else "ok")
    async with alone(server) as team:
        assert unread(await team.run("Look", attachments=[bad])) == ["bad.pdf"]
        assert unread(await team.run("Look", attachments=[PDF])) == []
    assert times_sent(PDF.data, server.requests[-1]) == 1


async def test_only_the_pictures_that_the_server_refuses_are_left_out_and_finding_them_is_counted(serve):
    files = [Attachment(picture(number), "image/png", f"{number}.png") for number in range(4)]

    def reply(body):
        if times_sent(files[0].data, body) or times_sent(files[2].data, body):
            return failure(400, "Could not process it.")
        return Deltas([{"content": "ok"}], usage={"prompt_tokens": 2000, "completion_tokens": 1})

    async with alone(server := serve(reply)) as team:
        assert unread(await team.run("Look", session_id="s", attachments=files[:1])) == ["0.png"]
        result = await team.run("Look", session_id="s", attachments=files[1:])
    assert [times_sent(file.data, server.requests[-1]) for file in files] == [0, 1, 0, 1]
    assert unread(result) == ["0.png", "2.png"] and result.usage.input_tokens == 3 * 2000


async def test_a_text_that_does_not_fit_is_cut_and_both_the_model_and_the_result_say_so(serve):
    server = serve(lambda body: failure(400, "prompt is too long") if len(str(body)) > 6000 else "ok")
    async with alone(server) as team:
        result = await team.run("Look", attachments=[Attachment(b"word " * 9000, "text/plain", "long.txt")])
    assert unread(result) == ["long.txt"] and "may lack something" in str(server.requests[-1])


async def test_a_server_that_cuts_a_document_in_silence_is_found_out(serve):
    server = serve(lambda _: Deltas([{"content": "ok"}], usage={"prompt_tokens": 4096, "completion_tokens": 1}))
    async with alone(server) as team:
        result = await team.run("Look", attachments=[Attachment(b"word " * 30_000, "text/plain", "long.txt")])
    assert "OLLAMA_CONTEXT_LENGTH" in result.warnings[0].message


async def test_the_policy_rewrites_the_text_of_every_file_and_the_raw_ones_are_wiped(serve, client):
    card = "4111 1111 1111 1111"
    files = [
        Attachment(f"Text {card}".encode(), "text/plain", "a.txt"),
        Attachment(word_file(["Word 4111 ", "1111", " 1111 1111"]), "a/b", "b.docx"),
        Attachment(pdf(f"Page {card}"), "application/pdf", "c.pdf"),
        Attachment(pdf(card, password="p"), "application/pdf", "locked.pdf"),
        Attachment(b"raise " + card.encode(), "text/plain", "fails.txt"),
        Attachment(f"<p>Clean</p><!-- {card} -->".encode(), "text/html", "d.html"),
        harmless := Attachment(b"Nothing secret", "text/csv", "e.csv"),
        PHOTO,
    ]

    def redact(text):
        assert not text.startswith("raise")
        return text.replace(card, "[card]")

    server, policy = serve(lambda _: "ok"), Policy(rewrite_input=redact)
    async with SwarmTeam([agent("a", server)], name="t", policy=policy, processes=False) as team:
        result = await team.run("Look", session_id="s", attachments=files)
        [asked, _] = await team.session("s").history()
    [request] = server.requests
    assert all(f"{kind} [card]" in str(request) for kind in ("Text", "Word", "Page")) and card not in str(request)
    assert [times_sent(file.data, request) for file in files] == [0] * 7 + [1]
    assert unread(result) == ["locked.pdf", "fails.txt"] and asked.attachments[-2:] == (harmless, PHOTO)
    assert await copies_of(card, client) == await copies_of("word/document.xml", client) == {}


def test_a_worker_that_reads_no_file_imports_no_reader(cli):
    script = """
        import sys
        from teambus import FunctionAgent, SwarmTeam

        def imported(_):
            import teambus_worker.models.served
            return str(sorted({"anydoc", "PIL", "pi_heif", "pypdf", "chardet"} & sys.modules.keys()))

        SwarmTeam([FunctionAgent("a", imported)]).print_response("Go", stream=False)
    """
    assert cli.python(cli.write("script.py", script)).stdout == "[]\n"


async def test_a_server_that_takes_few_pictures_at_once_gets_the_newest(serve):
    files = [Attachment(picture(number), "image/png", f"{number}.png") for number in range(4)]
    server = serve(lambda body: failure(400, "At most 1 image.") if len(pictures_in(body)) > 1 else "ok")
    async with alone(server) as team:
        result = await team.run("Look", attachments=files)
    assert times_sent(files[3].data, server.requests[-1]) == 1 and unread(result) == ["0.png", "1.png", "2.png"]


async def test_a_files_bytes_count_before_its_name_and_a_pdf_of_too_many_pages_goes_as_text(serve):
    long = Attachment(pdf(*(f"Page {number}" for number in range(101))), "image/png", "report.png")
    files = [
        long,
        Attachment(PHOTO.data, "application/pdf", "dent.pdf"),
        Attachment(workbook(["hinge", 4]), "text/csv"),
    ]
    too_long = failure(400, "A maximum of 100 PDF pages may be provided.")
    async with alone(server := serve(lambda body: too_long if times_sent(long.data, body) else "ok")) as team:
        await team.run("Look", session_id="s", attachments=files)
        assert not (await team.run("And now?", session_id="s")).warnings
    last = server.requests[-1]
    assert "Page 100" in str(last) and "hinge | 4" in str(last) and len(pictures_in(last)) == 1
