"""Streamed text is whole for whoever attaches late or misses a piece, and nobody gets any of it twice."""

import asyncio

import pytest

from teambus import Agent, Completion, Model, Policy, SwarmTeam
from teambus.client.follow import Feed
from tests.support.commands import until
from tests.support.desk import Ledger

pytestmark = pytest.mark.usefixtures("bus")

PIECES = ["We will NOT ", "refund your order ", "today."]


class PausingModel(Model):
    """After each piece it waits until the piece's number is released. A piece that is None retracts the text."""

    id = "pausing"

    def __init__(self, pieces):
        self.pieces = pieces

    async def complete(self, request, text):
        answer = ""
        for number, piece in enumerate(self.pieces):
            if piece is None:
                text.reset()
            else:
                text.write(piece)
            answer = "" if piece is None else answer + piece
            Ledger().note("wrote", str(number))
            await Ledger().released(str(number))
        return Completion(answer)


class Watcher:
    def __init__(self, events):
        self.text = ""
        self.has_seen_the_turn = False
        self.watching = asyncio.create_task(self._watch(events))

    async def _watch(self, events):
        async for event in events:
            self.has_seen_the_turn |= event.type == "turn_started"
            if event.type == "text":
                self.text += event.text
            elif event.type == "text_reset":
                self.text = ""
            elif event.result:
                return

    async def shows(self, text):
        await until(lambda: self.text == text)


def pausing_team(pieces=PIECES, **options):
    return SwarmTeam([Agent("clerk", model=PausingModel(pieces))], name="pausing", processes=False, **options)


def lose_notices(monkeypatch, mark):
    """Followers lose the first notice that holds `mark`."""
    take_notice, lost = Feed.take_notice, []

    async def take_unless_lost(feed, notice):
        if mark in notice.data and not notice.headers and not lost:
            lost.append(notice)
        else:
            await take_notice(feed, notice)

    monkeypatch.setattr(Feed, "take_notice", take_unless_lost)
    return lost


@pytest.mark.parametrize("of", ["task", "session"])
async def test_a_late_watcher_first_gets_the_text_so_far_and_an_early_one_gets_it_once(client, ledger, of):
    async with pausing_team() as team:
        early = Watcher(team.stream("Refund me.", session_id="s", task_id="t"))
        await early.shows(PIECES[0])
        late = Watcher(client.task("t").events() if of == "task" else client.session("pausing", "s").events())
        await late.shows(PIECES[0])
        for number in range(2):
            ledger.release(str(number))
            for watcher in early, late:
                await watcher.shows("".join(PIECES[: number + 2]))
        ledger.release("2")
        await asyncio.gather(early.watching, late.watching)
    assert early.text == late.text == "".join(PIECES)


async def test_a_piece_that_was_lost_is_asked_for(ledger, monkeypatch):
    lost = lose_notices(monkeypatch, b"will NOT")
    async with pausing_team() as team:
        watcher = Watcher(team.stream("Refund me."))
        await until(lambda: lost)
        ledger.release("0")
        await watcher.shows("We will NOT refund your order ")
        for number in "12":
            ledger.release(number)
        await watcher.watching


async def test_text_is_retracted_even_if_the_retraction_was_lost(ledger, monkeypatch):
    lost = lose_notices(monkeypatch, b"text_reset")
    async with pausing_team(["Yes.", None, "No."]) as team:
        watcher = Watcher(team.stream("Refund me."))
        await watcher.shows("Yes.")
        for number in "01":
            ledger.release(number)
        await watcher.shows("No.")
        ledger.release("2")
        await watcher.watching
    assert lost


async def test_a_late_watcher_gets_no_text_that_an_output_policy_has_not_seen(client, ledger):
    async with pausing_team(policy=Policy(validate_output=lambda text: True)):
        task = await client.submit("pausing", "Refund me.")
        await ledger.sees("wrote", "0")
        late = Watcher(task.events())
        await until(lambda: late.has_seen_the_turn)
        for number in "012":
            ledger.release(number)
        await late.watching
    assert late.text == ""
