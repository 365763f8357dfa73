import pytest

from teambus import Client
from teambus.client import listing

TEAMS = ("guarded",)


@pytest.fixture(scope="module")
def thirty(site):
    ids = [f"listed-{number:02}" for number in range(30)]
    for id in ids:
        site.submit("guarded", "a needle" if id == ids[0] else "hay", id)
        site.result(id)
    return ids


@pytest.mark.parametrize(("path", "field"), [("/api/tasks", "task_id"), ("/api/sessions", "session_id")])
def test_pages_hold_every_row_once_newest_first(site, thirty, path, field):
    first = site.ask(path, q="LISTED").json
    second = site.ask(path, q="LISTED", before=first["before"]).json
    assert [row[field] for row in first["rows"] + second["rows"]] == thirty[::-1]
    assert (len(first["rows"]), second["before"]) == (listing.PAGE_ROWS, None)


async def test_a_search_that_runs_out_of_time_goes_on_from_where_it_stopped(site, thirty, monkeypatch):
    monkeypatch.setattr(listing, "SCAN_SECONDS", -1)
    monkeypatch.setenv("TEAMBUS_NAMESPACE", site.env["TEAMBUS_NAMESPACE"])
    async with Client(site.env["NATS_URL"]) as client:
        pages = []
        while not pages or pages[-1].before:
            pages.append(await client.task_page(search="needle", before=pages[-1].before if pages else None))
    assert (pages[0].rows, pages[0].timed_out) == ([], True)
    assert [row.task_id for page in pages for row in page.rows] == thirty[:1]


@pytest.mark.parametrize("id", ["..", "a/b?c=d&e#f", "%2F +", " ", "a.*.>", "\0\n", "😀" * 256], ids=range(7))
def test_any_text_serves_as_an_id(site, id):
    site.submit("guarded", "hello", id, id)
    assert site.result(id)["session_id"] == id
    assert [row["task_id"] for row in site.ask("/api/tasks", session=id, q=id).json["rows"]] == [id]


def test_a_stream_resumes_from_the_event_that_it_had_reached(site):
    site.submit("guarded", "hello", "resumed")
    site.result("resumed")
    events = site.events("resumed")
    assert len(events) > 4
    for count, event in enumerate(events, 1):
        assert site.events("resumed", after=event["cursor"]) == events[count:]


def test_text_that_an_output_policy_withholds_is_not_served(site):
    site.submit("guarded", "note a secret", "withheld")
    site.result("withheld")
    events = site.events("withheld")
    assert "tool_call" in [event["type"] for event in events]
    assert [event["type"] for event in events if "secret" in str(event)] == ["task_accepted"]


def test_what_does_not_exist_or_parse_is_said_so(site):
    assert site.ask("/api/task/events", id="nothing").status == 404
    assert site.ask("/api/cancel", {"task_id": "nothing"}).status == 404
    assert site.ask("/api/tasks", before="-1").status == 400
    assert site.ask("/api/session/events", team="guarded").status == 400
