"""Guarantee 10: an outage of a model delays work. And a model's budget holds for all its workers."""

import signal
import time
from itertools import pairwise

import anyio
import pytest

from teambus import TaskFailed
from tests.delivery.served import Model, answers, waits_because_of
from tests.support.commands import until
from tests.support.model_server import ModelServer, failure

pytestmark = pytest.mark.system


async def submit(client, count):
    return [await client.submit("shop", f"t{number}") for number in range(count)]


@pytest.mark.parametrize("status", [429, 500, 503])
async def test_work_waits_for_a_model_that_is_down_and_only_probes_reach_it(shop, client, model, cli, status):
    shop.start()
    await client.run("shop", "before")
    model.down_with = failure(status, "Come back later.")
    tasks = await submit(client, 20)

    await until(lambda: "the model is down" in shop.worker.output)
    assert "Come back" in await waits_because_of(tasks[0], "the model 'm', which is down")
    assert cli.json("agents")[0]["models"][0]["state"] == "down"
    await anyio.sleep(5)  # Longer than the retries of a passing fault.
    assert len(model.refused) < 20 * 3
    model.down_with = None
    assert await answers(tasks) == [f"t{number} answered by m" for number in range(20)]


async def test_a_worker_that_starts_during_an_outage_knows_that_the_model_has_answered(shop, client, model):
    shop.start()
    await client.run("shop", "before")
    model.down_with = failure(503)
    [task] = await submit(client, 1)
    await until(lambda: model.refused)
    shop.worker.terminate()
    assert shop.worker.wait() == 0  # It has handed the turn on, and not waited for the model.

    shop.add_worker().wait_for("the model is down")
    model.down_with = None
    assert await answers([task]) == ["t0 answered by m"]
    assert "recovery" not in [event.type async for event in task.events()]


async def test_a_worker_that_lost_its_turn_while_it_waited_does_not_send_the_request(shop, client, model):
    shop.start()
    await client.run("shop", "before")
    model.down_with = failure(503, headers={"Retry-After": "3"})
    [task] = await submit(client, 1)
    shop.worker.wait_for("the model is down").send_signal(signal.SIGSTOP)
    model.down_with = None
    shop.add_worker()
    await task.result()
    shop.worker.send_signal(signal.SIGCONT)
    shop.worker.wait_for("another worker has taken over")
    assert model.names() == ["before", "t0"]


async def test_a_turn_that_has_failed_is_not_worked_on_by_whoever_gets_it_next(shop, client, model):
    shop.start()
    await client.run("shop", "before")
    task = await client.submit("shop", "t hold choke_later")
    await until(lambda: "t" in model.names())
    shop.coordinator.kill()
    model.release("t")
    shop.worker.wait_for("waiting for a coordinator").kill()
    shop.add_worker()
    shop.add_coordinator()
    with pytest.raises(TaskFailed, match=r"\(model\)"):
        await task.result()
    assert model.names() == ["before", "t"]


async def test_work_waits_no_longer_than_outage_timeout(shop, client, model):
    shop.start(outage_timeout=1)
    await client.run("shop", "before")
    model.down_with = failure(503, "Still loading.")
    with pytest.raises(TaskFailed, match=r"\(model\).*Still loading"):
        await client.run("shop", "during")
    model.down_with = None
    assert (await client.run("shop", "after")).content == "after answered by m"


@pytest.mark.parametrize(
    ("refusal", "options", "requests"),
    [
        (failure(401, "Incorrect API key."), {}, 1),
        (failure(404, "No such model."), {}, 1),
        (failure(429, "You exceeded your current quota.", code="insufficient_quota"), {}, 1),
        (failure(429, "Rate limit reached on requests per day."), {}, 1),
        (failure(503), {"retries": 1}, 2),
    ],
)
async def test_what_no_wait_will_mend_fails_at_once(shop, client, model, refusal, options, requests):
    shop.start(**options)
    await client.run("shop", "before")
    model.down_with = refusal
    with pytest.raises(TaskFailed, match=r"\(model\)"):
        await client.run("shop", "doomed")
    assert len(model.refused) == requests


async def test_a_server_that_has_never_answered_is_not_waited_for(shop, client, model):
    model.down_with = failure(503)
    shop.start()
    with pytest.raises(TaskFailed, match=r"\(model\).*503"):
        await client.run("shop", "doomed")


async def test_one_request_that_the_server_chokes_on_fails_and_holds_nobody_up(shop, client, model):
    shop.start()
    await client.run("shop", "before")
    with pytest.raises(TaskFailed, match=r"\(model\).*500"):
        await client.run("shop", "bad choke")
    assert len(model.refused) == 4 and "the model is down" not in shop.worker.output


async def test_late_answers_to_earlier_requests_do_not_hide_an_outage(shop, client, model):
    shop.start()
    await client.run("shop", "before")
    slow = [await client.submit("shop", f"slow{number} hold") for number in range(25)]
    await until(lambda: len(model.asked) == 26)
    model.down_with = failure(500)
    tasks = await submit(client, 1)
    for number in range(25):
        model.release(f"slow{number}")
        await anyio.sleep(0.2)
    model.down_with = None
    assert (await answers(slow + tasks))[-1] == "t0 answered by m"


async def test_a_fallback_is_tried_before_waiting_and_the_first_to_return_is_used(shop, client, model):
    with ModelServer((spare := Model()).reply) as server:
        shop.start({"id": "spare", "base_url": server.url})
        await client.run("shop", "before")
        model.down_with = failure(503)
        assert await answers(await submit(client, 3)) == [f"t{number} answered by spare" for number in range(3)]

        spare.down_with = failure(503)
        await waits_because_of(task := await client.submit("shop", "both"), "which is down")
        spare.down_with = None
        assert await answers([task]) == ["both answered by spare"]

        model.down_with = None

        async def first_is_back():
            return (await client.run("shop", "after")).content == "after answered by m"

        await until(first_is_back)


async def test_workers_share_one_budget_which_outlives_them(shop, client, model):
    shop.start(requests_per_minute=300)
    shop.add_worker()
    began, tasks = time.time(), await submit(client, 20)
    await until(lambda: len(model.asked) >= 8)
    shop.worker.kill()
    await answers(tasks)
    assert all(at >= began + number * 0.2 for number, (_, at) in enumerate(model.asked))


async def test_a_budget_of_tokens_is_still_spent_after_its_worker_has_gone(shop, client, model):
    shop.start(tokens_per_minute=60_000)
    usage = (await client.run("shop", "long" + " word" * 4000)).usage
    shop.worker.kill()
    shop.add_worker()
    await client.run("shop", "short")
    [(first, second)] = pairwise(at for _, at in model.asked)
    assert second - first >= usage.input_tokens / 1000 * 0.95 > 4


async def test_one_workers_retry_after_holds_for_all(shop, client, model):
    shop.start(requests_per_minute=6000)
    await client.run("shop", "before")
    model.down_with = failure(429, headers={"Retry-After": "5"})
    tasks = await submit(client, 1)
    await until(lambda: "the model is down" in shop.worker.output)
    model.down_with = None
    shop.worker.kill()
    shop.add_worker()
    await answers(tasks)
    assert model.asked[-1][1] >= model.refused[0][1] + 5
