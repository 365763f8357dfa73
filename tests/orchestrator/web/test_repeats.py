"""An OpenAI client repeats a request by itself. The file `refunds` has a line for each refund that was really paid."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.orchestrator.web.site import Site
from tests.support.commands import wait_until

TEAMS = ("till",)
GRACE = 2
OPTIONS = ("--grace", GRACE)
PATH = "/v1/chat/completions"
REPEAT = {"x-stainless-retry-count": "1"}


@pytest.fixture
def order(request):
    return request.node.name


@pytest.fixture
def replica(site):
    replica = Site(site.cli, env=site.env, options=OPTIONS)
    yield replica
    replica.server.kill()


def body(message, **more):
    return {"model": "till", "messages": [{"role": "user", "content": message}], **more}


def refunds(site, order):
    ledger = site.cli.folder / "refunds"
    return ledger.read_text().splitlines().count(order) if ledger.exists() else 0


def tasks(site, order):
    return site.ask("/api/tasks", q=order).json["rows"]


def content(answer):
    assert answer.status == 200, answer.text
    return answer.json["choices"][0]["message"]["content"]


def refusal(answer):
    return answer.status, answer.json["error"]["code"], answer.headers["X-Should-Retry"]


def leave_after_the_refund(site, order, **more):
    hold = site.hold(order)
    with site.open(PATH, body(order, **more)):
        hold.wait()
    return hold


def outlast_the_grace(site, order):
    """Returns once a caller who leaves now has had its task cancelled."""
    leave_after_the_refund(site, marker := f"{order}-marker")
    [task] = tasks(site, marker)
    assert site.result(task["task_id"])["status"] == "cancelled"


def test_a_client_that_times_out_and_repeats_pays_one_refund(site, order):
    hold = site.hold(order)
    attempts = []

    def sending(request):
        attempts.append(request.headers["x-stainless-retry-count"])
        if len(attempts) == 3:
            hold.release()

    http = openai.DefaultHttpxClient(event_hooks={"request": [sending]})
    with site.openai(timeout=2, http_client=http) as client:
        reply = client.chat.completions.create(**body(order))
    assert reply.choices[0].message.content == f"{order}: Refunded."
    assert (attempts, refunds(site, order), len(tasks(site, order))) == (["0", "1", "2"], 1, 1)


def test_a_repeat_on_another_server_keeps_a_stream_from_being_cancelled(site, replica, order):
    hold = leave_after_the_refund(site, order, stream=True)
    with replica.open(PATH, body(order, stream=True), headers=REPEAT) as connection:
        response = connection.getresponse()
        outlast_the_grace(site, order)
        hold.release()
        assert f"{order}: Refunded." in response.read().decode()
    assert refunds(site, order) == 1


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_a_repeat_goes_on_with_the_request_of_a_server_that_has_stopped(site, replica, order, stop):
    hold = site.hold(order)
    with replica.open(PATH, body(order)) as first:
        hold.wait()
        getattr(replica.server, stop)()
        with pytest.raises(ConnectionError):
            first.getresponse()
    with site.open(PATH, body(order), headers=REPEAT) as second:
        replica.server.wait()
        hold.release()
        assert f"{order}: Refunded." in second.getresponse().read().decode()
    assert refunds(site, order) == 1


def test_a_repeat_gets_a_result_that_came_while_nobody_waited(site, order):
    leave_after_the_refund(site, order).release()
    site.result(tasks(site, order)[0]["task_id"])
    assert content(site.ask(PATH, body(order), headers=REPEAT)) == f"{order}: Refunded."
    assert refunds(site, order) == 1


def test_a_repeat_after_the_grace_is_told_that_its_task_was_cancelled(site, order):
    leave_after_the_refund(site, order)
    [task] = tasks(site, order)
    assert site.result(task["task_id"])["status"] == "cancelled"
    answer = site.ask(PATH, body(order), headers=REPEAT)
    assert refusal(answer) == (400, "cancelled", "false")
    assert (answer.headers["X-Teambus-Task"], refunds(site, order)) == (task["task_id"], 1)


def test_a_request_that_was_given_up_does_not_stand_in_the_way_of_a_later_one(site, order):
    hold = leave_after_the_refund(site, order)
    site.result(tasks(site, order)[0]["task_id"])
    with site.open(PATH, body(order)):
        wait_until(lambda: refunds(site, order) == 2, "the second request's refund")
    hold.release()
    assert content(site.ask(PATH, body(order), headers=REPEAT)) == f"{order}: Refunded."
    assert refunds(site, order) == 2


def test_a_repeat_that_matches_several_requests_is_refused(site, order):
    hold = site.hold(order)
    with ThreadPoolExecutor() as pool:
        twins = [pool.submit(site.ask, PATH, body(order)) for _ in range(2)]
        wait_until(lambda: refunds(site, order) == 2, "both refunds")
        answer = site.ask(PATH, body(order), headers=REPEAT)
        hold.release()
    assert refusal(answer) == (400, "unclear_repeat", "false")
    assert all(twin.result().headers["X-Teambus-Task"] in answer.text for twin in twins)
    assert refunds(site, order) == 2


def test_a_repeat_whose_answer_was_lost_on_the_way_is_not_run_again(site, order):
    task_id = site.ask(PATH, body(order)).headers["X-Teambus-Task"]
    site.result(task_id)
    answer = site.ask(PATH, body(order), headers=REPEAT)
    assert refusal(answer) == (400, "unclear_repeat", "false") and task_id in answer.text
    assert refunds(site, order) == 1


def test_a_repeat_does_not_bring_a_deleted_session_back(site, order):
    leave_after_the_refund(site, order)
    site.cli("session", "delete", "till", tasks(site, order)[0]["session_id"], env=site.env)
    assert refusal(site.ask(PATH, body(order), headers=REPEAT)) == (400, "unclear_repeat", "false")
    assert refunds(site, order) == 1


@pytest.mark.parametrize("other", [{"X-Teambus-Session": "another"}, {"Authorization": "Bearer another"}], ids="st")
def test_a_repeat_from_another_session_or_token_is_a_request_of_its_own(site, order, other):
    hold = site.hold(order)
    with contextlib.ExitStack() as stack:
        for count, headers in enumerate([{}, REPEAT | other], 1):
            stack.enter_context(site.open(PATH, body(order), headers=headers))
            wait_until(lambda count=count: refunds(site, order) == count, "a refund")
        hold.release()
    assert len(tasks(site, order)) == 2


def test_a_repeated_answer_does_not_answer_the_next_question(site, order):
    session = {"X-Teambus-Session": order}
    assert content(site.ask(PATH, body(f"ask {order}"), headers=session)) == "Question 1?"
    hold = site.hold(order)
    with site.open(PATH, body("Yes."), headers=session):
        hold.wait()
    hold.release()
    wait_until(lambda: "Question 2?" in site.ask("/api/questions").text, "the second question")
    assert content(site.ask(PATH, body("Yes."), headers=session | REPEAT)) == "Question 2?"
    assert content(site.ask(PATH, body("No."), headers=session)) == f"{order}: Yes. No. Refunded."
