"""Several models tried in order."""

from collections.abc import Sequence
from contextlib import AsyncExitStack

from teambus_protocol.schema.errors import InvalidInput, ModelError
from teambus_protocol.telemetry.logs import log
from teambus_worker.models.base import Completion, Model, ModelRequest, TextSink


class Fallback(Model):
    """Asks each model in turn, until one replies. Every call starts again from the first."""

    def __init__(self, models: Sequence[Model]) -> None:
        if not models:
            raise InvalidInput("The list of models is empty. Give at least one.")
        self.models = tuple(models)
        self.id = ",".join(model.id for model in models)

    def __repr__(self) -> str:
        return f"Fallback({list(self.models)!r})"

    async def open(self) -> None:
        async with AsyncExitStack() as opened:
            for model in self.models:
                await model.open()
                opened.push_async_callback(model.close)
            opened.pop_all()

    async def close(self) -> None:
        async with AsyncExitStack() as opened:
            for model in self.models:
                opened.push_async_callback(model.close)

    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        failures = []
        for model in self.models:
            try:
                return await model.complete(request, text)
            except ModelError as error:
                text.reset()
                failures.append(str(error))
                log().warning("model failed", model=model.id, error=str(error))
        raise ModelError("\n- ".join(["Every model failed.", *failures]))
