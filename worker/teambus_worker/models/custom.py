"""A user's own model, held to what the loop expects of every model."""

import time

from msgspec.structs import replace

from teambus_protocol.schema.attachments import with_attachments
from teambus_protocol.schema.errors import ModelError
from teambus_protocol.schema.model_state import ModelState
from teambus_protocol.schema.sent import Target
from teambus_protocol.schema.text import encodable
from teambus_protocol.telemetry.logs import log
from teambus_worker.models.base import Completion, Model, ModelRequest, TextSink
from teambus_worker.models.params import applicable
from teambus_worker.models.prices import check_price
from teambus_worker.models.sender import workers_models


class Custom(Model):
    def __init__(self, model: Model) -> None:
        self._model = model
        self.id = str(getattr(model, "id", type(model).__name__))
        self.price = check_price(model.price)

    async def open(self) -> None:
        await self._model.open()

    async def close(self) -> None:
        await self._model.close()

    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        try:
            completion = await self._complete(request, text)
        except ModelError:  # Its words may quote a user's, and everyone can read a model's state.
            _note(ModelState(self.id, "failing", "it raised an error", time.time()))
            raise
        _note(ModelState(self.id, "up"))
        return completion

    async def _complete(self, request: ModelRequest, text: TextSink) -> Completion:
        stream = _Stream(text)
        request.record.begin(Target(self.id))
        messages = await with_attachments(request.messages, request.read)
        try:
            request = replace(request, messages=messages, params=applicable(request.params, request))
            completion = await self._model.complete(request, stream)
            if not isinstance(completion, Completion):
                raise ModelError(f"{self.id}.complete returned {type(completion).__name__}. Return Completion(text).")
        except ModelError:
            raise
        except Exception as error:  # So that the next model of a list is tried.
            log().warning("a model raised", model=self.id, exc_info=error)
            raise ModelError(encodable(f"The model {self.id!r} raised {type(error).__name__}: {error}")) from None
        content = completion.message.content
        if (written := "".join(stream.pieces)) != content:
            if written:
                text.reset()
            text.write(content)
        return completion._by(self)


def _note(state: ModelState) -> None:
    if worker := workers_models.get():
        worker.custom[state.id] = state


class _Stream:
    """Remembers what was streamed, since a model need not stream all of its reply, or any."""

    def __init__(self, sink: TextSink) -> None:
        self._sink = sink
        self.pieces: list[str] = []

    def write(self, text: str) -> None:
        if text:
            self.pieces.append(encodable(text))
            self._sink.write(self.pieces[-1])

    def reset(self) -> None:
        self.pieces.clear()
        self._sink.reset()
