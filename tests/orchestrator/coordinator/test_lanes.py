"""Who is let in, and when an agent gets a door."""

import time

import pytest

from teambus.coordinator.admission.lanes import Lanes
from teambus.coordinator.admission.line import Line
from teambus.coordinator.admission.news import EndedTurn, News, Running, TurnKind
from teambus_protocol.schema.commands import Ticket

ROOM = 32


def served(line, count):
    keys = []
    for _ in range(count):
        keys.append(line.next())
        line.serve(keys[-1])
    return keys


def test_users_take_turns_and_each_ones_sessions_keep_their_order():
    line = Line()
    for key in ("a1", "a2", "a3", "a4", "b1", "b2", "c1"):
        line.add(key, user=key[0])
    assert served(line, 7) == ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]


def test_a_newcomer_goes_before_the_user_who_was_just_served():
    line = Line()
    for key in ("a1", "a2", "a3"):
        line.add(key, "a")
    served(line, 1)
    line.add("b1", "b")
    assert served(line, 2) == ["b1", "a2"]


def test_a_stream_of_newcomers_starves_nobody():
    line, keys = Line(), []
    for key in ("a1", "a2", "a3"):
        line.add(key, "a")
    for number in range(8):
        line.add(f"n{number}", user=str(number))
        keys += served(line, 1)
    assert {"a1", "a2", "a3"} <= set(keys)


def at(queue, seconds_ago=0):
    return Running("triage", "normal", "", (TurnKind(queue, True),), time.time() - seconds_ago)


def passed_on(key, *, triage_seconds, at_desk_for, started=0):
    ended = EndedTurn(TurnKind("triage", True), 1, triage_seconds)
    return News(key, at("desk", at_desk_for), (ended,), started=started)


def full_of_tasks_at_the_desk(**times):
    lanes = Lanes(3600)
    for key in map(str, range(ROOM)):
        lanes.take(News(key, at("triage")))
    lanes.add_ticket("held", "normal", Ticket(1, "triage"))
    for key in map(str, range(ROOM)):
        lanes.take(passed_on(key, **times))
    lanes.review_doors()
    return lanes


def test_a_desk_far_slower_than_triage_gets_a_door_and_leaves_room_for_others():
    lanes = full_of_tasks_at_the_desk(triage_seconds=0.01, at_desk_for=1)
    assert lanes.closed_doors("other", "normal") == ["desk"] and lanes.closed_doors("0", "normal") == []
    assert lanes.next_in() == ("held", "normal")


def test_agents_that_queue_at_one_model_share_one_limit():
    lanes = full_of_tasks_at_the_desk(triage_seconds=2, at_desk_for=3)
    assert lanes.closed_doors("other", "normal") == [] and lanes.next_in() is None


def test_new_tasks_give_way_to_those_at_a_door_once_triage_is_as_slow():
    lanes = full_of_tasks_at_the_desk(triage_seconds=0.01, at_desk_for=1)
    lanes.add_ticket("begun", "normal", Ticket(1, "desk", has_begun=True))
    lanes.take(News("new", at("triage", seconds_ago=1)))
    assert lanes.next_in() == ("held", "normal")
    lanes.review_doors()
    assert lanes.next_in() is None


def test_one_place_is_kept_for_a_user_who_has_none():
    lanes = Lanes(3600)
    for key in map(str, range(ROOM)):
        lanes.take(News(key, at("triage")))
    for user in ("ann", "bob"):
        lanes.add_ticket(user, "normal", Ticket(1, "triage", user))
    assert lanes.next_in() == ("ann", "normal")
    lanes.let_in("ann", "normal")
    assert lanes.next_in() is None


def test_a_task_that_comes_out_of_a_long_tool_counts_again():
    lanes = Lanes(3600)
    for key in map(str, range(ROOM)):
        lanes.take(News(key, at("triage")))
    lanes.add_ticket("held", "normal", Ticket(1, "triage"))
    lanes.excuse({"0"})
    assert lanes.next_in()
    lanes.excuse(set())
    assert lanes.next_in() is None


@pytest.mark.parametrize(("started", "lets_more_in"), [(-1, False), (1, True)], ids=["inherited", "its own"])
def test_a_coordinator_that_starts_under_overload_learns_only_from_its_own_tasks(started, lets_more_in):
    lanes = Lanes(3600)
    lanes.add_ticket("held", "normal", Ticket(1, "triage"))
    lanes.start_slowly()
    for key in map(str, range(100)):
        lanes.take(News(key, at("triage")))
    ended = EndedTurn(TurnKind("triage", True), 1, 5)
    for key in map(str, range(100)):
        lanes.take(News(key, at("triage"), (ended,), started=time.time() + started))
    assert bool(lanes.next_in()) == lets_more_in
