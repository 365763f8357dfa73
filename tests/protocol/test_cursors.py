"""A reader that stops at any event, and goes on from its cursor, has each event once."""

import pytest
from hypothesis import given, strategies as st

from teambus_protocol.schema import changes as c
from teambus_protocol.schema.cursors import MOST_OPEN_TURNS, Cursor
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import TurnEvents
from teambus_protocol.schema.messages import ToolMessage
from teambus_protocol.schema.steps import ToolStep


def step(number):
    return ToolStep(ToolMessage(f"call{number}", "tool", "ok"), started=1, number=number)


def announced(turn, number):
    [stored] = TurnEvents("team", "s", "t", turn, "a", (), False, None).of_steps([step(number)])
    return stored


def ending(*turns):
    changes = (c.TurnEnded("t", 0, turn, "a", tuple(map(step, (3, 1, 2, 4)))) for turn in turns)
    return c.Entry(team="team", session_id="s", at=0, writer="w", changes=tuple(changes))


@given(st.data())
def test_any_order_of_announcements_and_any_stop(data):
    log, ids, cursor, after = [(10, ending(1)), (20, ending(2, 3)), (30, ending(4))], [], Cursor(), None
    everything = [event.id for entry in log for event in Cursor().rest_of(*entry)]
    stop_at = data.draw(st.integers(1, len(everything)))
    for position, (seq, entry) in enumerate(log):
        still_open = [change.number for _, later in log[position:] for change in later.changes]
        heard = data.draw(st.lists(st.tuples(st.sampled_from(still_open), st.integers(1, 4))))
        events = [event for each in heard for event in cursor.early(announced(*each))] + cursor.rest_of(seq, entry)
        for event in events[: stop_at - len(ids)]:
            ids, after = [*ids, event.id], event.cursor
    resumed = Cursor(after)
    ids += [event.id for entry in log for event in resumed.rest_of(*entry)]
    assert sorted(ids) == sorted(everything)


def test_a_cursor_stays_short():
    cursor = Cursor()
    events = [event for turn in range(500) for n in range(1, 200) for event in cursor.early(announced(turn, n))]
    assert len(events) == MOST_OPEN_TURNS * 199 and len(events[-1].cursor) < 2000
    assert len(cursor.rest_of(1, ending(499))) == 5


@pytest.mark.parametrize(
    "text", ["", "12", "1.2.3", "j5d590829b45", "1.2_x", "-1.0", "1.2\n", "\uff11.\uff12", 12, b"1.2"]
)
def test_what_is_no_cursor_is_refused(text):
    with pytest.raises(InvalidInput, match="is no cursor"):
        Cursor(text)
