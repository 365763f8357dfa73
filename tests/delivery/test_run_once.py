"""Where features meet, a call that took effect is never run again, nor told as one that did not."""

import signal
import time
from decimal import Decimal

import anyio
import pydantic
import pytest

from teambus import (
    Agent,
    Attachment,
    FunctionAgent,
    InvalidInput,
    NotFound,
    OpenAIChat,
    Policy,
    StepFailed,
    SwarmCenterTeam,
    SwarmTeam,
    TaskCancelled,
    TaskFailed,
    ToolContext,
    Workflow,
    tool,
)
from teambus.testing import ScriptedModel, call
from teambus_protocol.schema import wording
from teambus_protocol.storage.journal import journal_lifetime
from tests.support import desk
from tests.support.commands import until
from tests.support.model_server import ModelServer

CARD = "4111111111111111"


def alone(agent, **options):
    return SwarmTeam([agent], name="t", processes=False, **options)


def calls_and_echoes(first):
    return ScriptedModel(lambda request: first if request.first else request.messages[-1].content)


def codes(result):
    return [warning.code for warning in result.warnings]


async def failure_of(task):
    with pytest.raises(TaskFailed) as failed:
        await task.result()
    return failed.value.result


@pytest.mark.parametrize("forked", [False, True])
async def test_a_model_is_told_that_a_request_was_cancelled(client, ledger, forked):
    async def never_replies(_):
        ledger.note("asked", "")
        await anyio.sleep_forever()

    async with alone(Agent("a", model=ScriptedModel(never_replies))):
        task = await client.submit("t", "Charge my card.", session_id="s")
        await ledger.sees("asked", "")
        await task.cancel()
    with ModelServer(lambda _: "Nine to five.") as server:
        async with alone(Agent("a", model=OpenAIChat("m", base_url=server.url))) as team:
            if forked:
                await team.session("s").fork(session_id="fork")
            await team.run("When are you open?", session_id="fork" if forked else "s")
    sent = [message["content"] for message in server.requests[-1]["messages"][1:]]
    assert sent == ["Charge my card.", wording.UNANSWERED["cancelled"], "When are you open?"]


async def test_a_cancel_while_the_task_is_still_being_uploaded_counts(client, ledger):
    async def cancel():
        while True:
            try:
                return await client.task("big").cancel()
            except NotFound:
                await anyio.lowlevel.checkpoint()

    async with desk.desk(processes=False), anyio.create_task_group() as tasks:
        tasks.start_soon(cancel)
        file = Attachment(b"x" * 19 * 2**20, "text/plain")
        await client.submit("desk", "orders think:a", task_id="big", attachments=[file])
        with pytest.raises(TaskCancelled):
            await client.task("big").result(timeout=30)


async def test_a_function_keeps_its_key_after_it_has_raised(client):
    keys = []

    def pay(message, ctx):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise TimeoutError("The bank did not answer.")
        return "Paid."

    async with alone(FunctionAgent("a", pay, idempotent=True)) as team:
        await failure_of(task := await client.submit("t", "Pay.", session_id="s"))
        await (await task.retry()).result()
        await team.run("Pay again.", session_id="s")
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("answer", [None, CARD])
async def test_a_function_whose_answer_was_of_no_use_is_not_run_again(client, answer):
    runs = []
    policy = Policy(validate_output=lambda text: CARD not in text)
    async with alone(FunctionAgent("a", lambda message: runs.append(message) or answer), policy=policy):
        await failure_of(task := await client.submit("t", "Pay."))
        await failure_of(await task.retry())
    assert runs == ["Pay."]


@pytest.mark.system
async def test_a_retry_after_a_long_stop_does_not_charge_again(cli, client, ledger):
    deadline = {"DESK_DEADLINE": "8"}
    team = cli.start("up", desk.APP, env=deadline)
    task = await client.submit("desk", "orders lookup:a hold:charge")
    await ledger.sees("hold", "charge")
    team.send_signal(signal.SIGTERM)
    team.wait()
    await anyio.sleep(journal_lifetime(8) + 4)
    ledger.release("charge")

    cli.start("up", desk.APP, env=deadline)
    assert codes(await failure_of(task)) == ["outcome_unknown"]
    assert "its outcome is unknown" in (await (await task.retry()).result()).content
    assert (len(ledger.find("lookup")), len(ledger.find("hold"))) == (1, 1)

    store = await client._link.store()

    async def old_journals_are_gone():
        oldest = await store.next(store.names.journals, store.names.journals_of("desk"), 0)
        return oldest is None or oldest.stored_at > time.time() - journal_lifetime(8)

    await until(old_journals_are_gone)


def pay_and_keep_a_decimal(ctx: ToolContext):
    ctx.context.update(total=Decimal(30), paid=True)
    return "receipt 7"


async def paying_workflow(message, ctx):
    return await ctx.step("pay", pay_and_keep_a_decimal)


PAYERS = {
    "tool": lambda: alone(
        Agent(
            "a",
            model=calls_and_echoes(call("pay_and_keep_a_decimal")),
            tools=[pay_and_keep_a_decimal],
        )
    ),
    "function": lambda: alone(FunctionAgent("a", lambda message, ctx: pay_and_keep_a_decimal(ctx))),
    "step": lambda: Workflow(paying_workflow, name="t", processes=False),
}


@pytest.mark.parametrize("payer", PAYERS)
async def test_a_call_whose_context_cannot_be_stored_still_gives_its_receipt(bus, payer):
    async with PAYERS[payer]() as team:
        result = await team.run("Pay.", session_id="s", context={"total": 0})
        assert await team.session("s").get_context() == {"total": 0, "paid": True}
    assert (result.content, codes(result)) == ("receipt 7", ["not_stored"])
    assert "Decimal" in result.warnings[0].message


async def test_a_step_whose_value_cannot_be_stored_is_neither_taken_for_a_failure_nor_run_again(client):
    ran = []

    async def order(message, ctx):
        try:
            await ctx.step("pay", lambda: ran.append("pay") or object())
        except StepFailed:
            await ctx.step("pay another way", ran.append, "pay another way")

    async with Workflow(order, name="t", processes=False):
        first = await failure_of(task := await client.submit("t", "Pay."))
        second = await failure_of(await task.retry())
    assert ran == ["pay"] and codes(first) == ["not_stored"]
    assert "'pay' ran, and will not run again" in first.error.message == second.error.message


def desk_with(name, **options):
    triage = Agent("triage", model=ScriptedModel(desk.route))
    return SwarmCenterTeam(triage, [desk.worker(name, **options), desk.worker("b")], name="desk", processes=False)


async def test_an_approver_and_the_result_say_that_the_call_of_a_renamed_agent_was_not_run(client, ledger):
    async with desk_with("orders"):
        task = await client.submit("desk", "orders refund:a")
        [approval] = await until(client.approvals)
    async with desk_with("sales"):
        with pytest.raises(InvalidInput, match="refund was not run, because orders has left the team"):
            await client.approve(approval.id)
        assert codes(await task.result()) == ["not_run"]
        assert not await client.approvals()
    assert not ledger.find("refund")


async def test_a_task_whose_agent_was_renamed_in_mid_turn_goes_on(cli, client, ledger):
    old = cli.start("up", desk.APP)
    task = await client.submit("desk", "orders hold:a")
    await ledger.sees("hold", "a")
    old.kill()
    async with desk_with("sales"):
        result = await task.result(timeout=30)
    assert (result.agent_name, codes(result)) == ("triage", ["outcome_unknown"])


async def test_an_agent_that_is_removed_while_its_question_is_open_gets_its_answer(client, ledger):
    asker = Agent("orders", model=calls_and_echoes(call("ask_user", question="Which?")), ask_user=True)
    triage = Agent("triage", model=ScriptedModel(desk.route))
    async with SwarmCenterTeam(triage, [asker, desk.worker("b")], name="desk", processes=False) as team:
        task = await client.submit("desk", "orders")
        [question] = await until(client.questions)
        await team.remove_agent("orders")
        await anyio.sleep(1.5)  # A worker with no work would have been stopped by now.
        await client.answer(question.id, "The blue one.")
        assert (await task.result(timeout=30)).content == "The blue one."


async def test_the_stream_says_what_a_team_inside_a_tool_waits_for(client, ledger):
    async def ask_the_desk():
        return (await client.run("desk", "orders refund:a")).content

    outer = alone(Agent("a", model=calls_and_echoes(call("ask_the_desk")), tools=[ask_the_desk]))
    async with desk.desk(processes=False), outer:
        async for event in outer.stream("Refund it."):
            if event.type == "tool_progress":
                [approval] = await client.approvals()
                assert approval.id in event.text and "refund" in event.text
                await client.approve(approval.id)
    assert event.result.content == "orders: refunded a"


class Receipt(pydantic.BaseModel):
    card: bool


def leaks_a_card(message):
    raise ValueError(f"No such card: {CARD}")


async def leaking_workflow(message, ctx):
    await ctx.step("check", leaks_a_card, message)


@pytest.mark.parametrize("source", ["output_type", "function", "step"])
async def test_a_failure_shows_no_text_that_the_output_policy_refuses(client, source):
    options = {"policy": Policy(validate_output=lambda text: CARD not in text)}
    typed = Agent("a", model=ScriptedModel(lambda _: f'{{"card": "{CARD}"}}'), output_type=Receipt)
    team = {
        "output_type": lambda: alone(typed, **options),
        "function": lambda: alone(FunctionAgent("a", leaks_a_card), **options),
        "step": lambda: Workflow(leaking_workflow, name="t", processes=False, **options),
    }[source]()
    async with team:
        result = await failure_of(task := await client.submit("t", "Go."))
        events = [event async for event in task.events()]
    assert result.error.message and CARD not in f"{result} {events}"


async def test_a_result_that_reads_like_a_transfer_is_shown_to_colleagues(bus):
    @tool
    def move_money():
        return "Transferred to savings."

    script = [call("move_money"), call("transfer_to_savings")]
    triage = Agent("triage", model=ScriptedModel(script), tools=[move_money])
    with ModelServer(lambda _: "Moved.") as server:
        savings = Agent("savings", model=OpenAIChat("m", base_url=server.url))
        async with SwarmCenterTeam(triage, [savings], after_worker="stay", processes=False) as team:
            await team.run("Go.")
    shown = server.requests[-1]["messages"][-1]["content"]
    assert "triage used move_money and got: Transferred to savings." in shown and "transfer_to_savings" not in shown


@pytest.mark.parametrize("timeout", [300, 1], ids=["cancel", "timeout"])
async def test_a_tool_that_is_stopped_cancels_the_task_that_it_awaits(client, timeout):
    @tool(approval=True)
    def refund():
        return "Refunded."

    inner = SwarmTeam(
        [Agent("b", model=calls_and_echoes(call("refund")), tools=[refund])], name="inner", processes=False
    )

    @tool(timeout=timeout)
    async def ask_inner():
        return (await inner.run("Refund it.")).content

    async with inner, alone(Agent("a", model=calls_and_echoes(call("ask_inner")), tools=[ask_inner])):
        task = await client.submit("t", "go")
        [approval] = await until(client.approvals)
        if timeout > 1:
            await task.cancel()
        with pytest.raises(TaskCancelled):
            await client.task(approval.task_id).result(30)


async def test_the_handle_of_a_deleted_task_says_that_it_is_gone(client):
    async with alone(FunctionAgent("a", str.upper)):
        await (task := await client.submit("t", "go", session_id="s")).result()
        await client.session("t", "s").delete()
        with pytest.raises(NotFound, match="was deleted"):
            await task.status()


async def test_a_frozen_worker_runs_nothing_once_its_turn_was_given_up_as_crashed(cli, client, ledger):
    app = cli.write(
        "app.py",
        """
        from teambus import Agent, Limits, SwarmTeam
        from teambus.testing import ScriptedModel, call
        from tests.support.desk import Ledger, lookup

        async def reply(request):
            Ledger().note("think", "a")
            await Ledger().released("a")
            return call("lookup", tag="a")

        clerk = Agent("clerk", model=ScriptedModel(reply), tools=[lookup])
        team = SwarmTeam([clerk], name="office", limits=Limits(attempts=1))
        """,
    )
    cli.start("coordinator", app)
    task, workers = await client.submit("office", "go"), []
    for count in (1, 2):
        workers.append(cli.start("worker", app, "--agent", "clerk"))
        await until(lambda count=count: len(ledger.find("think")) == count)
        workers[-1].send_signal(signal.SIGSTOP)
    cli.start("worker", app, "--agent", "clerk")
    with pytest.raises(TaskFailed, match="crashed"):
        await task.result()

    ledger.release("a")
    workers[-1].send_signal(signal.SIGCONT)
    await until(lambda: "taken over" in workers[-1].output or ledger.find("lookup"))
    assert ledger.find("lookup") == []
