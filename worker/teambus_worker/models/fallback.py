"""Several models tried in order."""

import math
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack

from msgspec.structs import replace

from teambus_protocol.schema.errors import InvalidInput, ModelError
from teambus_protocol.telemetry.logs import log
from teambus_worker.models.base import Completion, Model, ModelDown, ModelRequest, TextSink

WATCH_SECONDS = 1.0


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

    def _room(self) -> int | None:
        return self.models[0]._room()

    def _unpriced(self) -> list[str]:
        return [id for model in self.models for id in model._unpriced()]

    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        """An outage is waited for only when no other model answers. Then each model that is down is watched in turn."""
        failures, hopeful, patience, started = {}, self.models, 0.0, time.monotonic()
        while True:
            down = []
            for model in hopeful:
                try:
                    return await model.complete(replace(request, patience=patience), text)
                except ModelError as error:
                    text.reset()
                    request.record.fail_unless_noted(error)
                    failures[model] = str(error)
                    if isinstance(error, ModelDown):
                        down.append(model)
                    else:
                        log().warning("model failed", model=model.id, error=str(error))
            if not down or time.monotonic() > started + request.patience:
                raise (ModelDown if down else ModelError)("\n- ".join(["Every model failed.", *failures.values()]))
            hopeful, patience = tuple(down), min(request.patience, WATCH_SECONDS if down[1:] else math.inf)
