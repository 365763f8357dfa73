"""Making one model call in a turn, and the step that tells of it."""

import time
from typing import Any, TypeVar

from msgspec.structs import replace

from teambus_protocol.schema.errors import ModelError
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.results import NO_USAGE, Usage
from teambus_protocol.schema.sent import Sent
from teambus_protocol.schema.steps import ModelStep
from teambus_protocol.schema.text import encodable
from teambus_worker.agent.active_turn import ActiveTurn, HandOver, OverLimit
from teambus_worker.agent.repeats import WAY_OUT
from teambus_worker.models.base import CallRecord, Completion, Model, ModelRequest, TextSink
from teambus_worker.models.lenient_json import encode
from teambus_worker.models.params import without_secrets

AnyModelStep = TypeVar("AnyModelStep", bound=ModelStep)


def new_request(active: ActiveTurn, **fields: Any) -> ModelRequest:
    """A request that waits, and is given up, as its turn requires."""
    record = CallRecord()
    return ModelRequest(
        agent_name=active.turn.agent_name,
        waiting=active.held_up,
        before_sending=lambda: active.before_sending(record.unused),
        read=active.read,
        record=record,
        **fields,
    )


async def call_model(
    model: Model, active: ActiveTurn, request: ModelRequest, text: TextSink, blank: AnyModelStep, note: str
) -> tuple[AnyModelStep, Usage]:
    """Returns `blank` filled in, and the usage of its reply alone. If there was no reply, its `feedback` says why.

    `note` is the part of the request that stands for earlier tasks.
    """
    name, record, started, problem = active.turn.agent_name, request.record, time.time(), ""
    try:
        with active.asking_model():
            completion = await model.complete(request, text)
    except ModelError as error:
        record.fail_unless_noted(error)
        completion, problem = Completion()._by(model), f"The model of {name} failed. {error}"
    except (HandOver, OverLimit):
        if record.unused != NO_USAGE:
            spent = replace(blank, usage=record.unused, rejected="abandoned", started=started)
            await active.record(replace(spent, sent=_sent(active, request, blank, note)))
        raise
    step = replace(
        blank,
        message=replace(completion.message, agent_name=name),
        usage=completion.usage + record.unused,
        reasoning=completion.reasoning,
        feedback=problem,
        started=started,
        seconds=time.time() - started,
        sent=_sent(active, request, blank, note),
    )
    if tracer := active.tracer:
        tracer.model_call(active.traced, active.turn.number, step, record.target, request, failed=bool(problem))
    return step, completion.usage


def _sent(active: ActiveTurn, request: ModelRequest, blank: ModelStep, note: str) -> Sent:
    """A session stores each text of a prompt once."""
    record = request.record
    given = without_secrets(request.params if record.params is None else record.params)
    tools, schema, params = (encode(part).decode() if part else "" for part in (request.tools, request.schema, given))
    texts = {"system": encodable(request.system), "tools": tools, "schema": schema, "note": note, "params": params}
    digests = {part: text and digest(text, length=12) for part, text in texts.items()}
    new = {digests[part]: text for part, text in texts.items() if text and digests[part] not in active.known_texts}
    return replace(
        blank.sent or Sent(""),
        **digests,
        texts=new,
        way_out=request.messages[-1] is WAY_OUT,
        as_stored=record.as_stored,
        fit=record.fit,
        failures=(*record.failures,),
        unread=record.unread,
    )
