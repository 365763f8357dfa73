"""A router that needs no language model: it compares what a request means with what each colleague is for."""

import threading
from typing import TYPE_CHECKING

import anyio

from teambus_protocol.schema.errors import InvalidInput, MissingExtra, ModelError
from teambus_protocol.schema.messages import AssistantMessage, Message, ToolMessage, UserMessage, current_request
from teambus_protocol.schema.sent import Target
from teambus_worker.models import embeddings
from teambus_worker.models.base import Completion, Model, ModelRequest, Route, TextSink
from teambus_worker.models.prices import Price

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_MAX_CACHED_MEMBERS = 1024
# Among many examples, one is bound to lie somewhat near any request, so a match by examples must be nearer.
_THRESHOLD, _THRESHOLD_WITH_EXAMPLES = 0.15, 0.22
_embedding = threading.Lock()


class SemanticRouter(Model):
    """Sends each request to the colleague who is nearest in meaning, and relays the answer word for word.

    A colleague is known by its role, its `examples` and its tools' descriptions.

    Args:
        threshold: The least cosine similarity that counts as a match. Below it, the router says what the team can do.
            By default 0.15, or 0.22 for a colleague that has examples.
        model: The embedding model, as a Hugging Face repository or a folder.
    """

    id, price = "semantic-router", Price(0, 0)

    def __init__(self, *, threshold: float | None = None, model: str = embeddings.DEFAULT_MODEL) -> None:
        if threshold is not None and not (isinstance(threshold, int | float) and -1 <= threshold <= 1):
            raise InvalidInput(f"The threshold must be a cosine similarity, from -1 to 1, not {threshold!r}.")
        self.threshold = threshold
        self._embedder = embeddings.Embedder(model)
        self._vectors: dict[tuple[str, ...], NDArray[np.float32]] = {}

    def __repr__(self) -> str:
        return f"SemanticRouter(threshold={self.threshold}, model={self._embedder.model!r})"

    async def open(self) -> None:
        if not embeddings.available():
            raise MissingExtra.of("SemanticRouter", "embeddings")
        await anyio.to_thread.run_sync(self._embedder.embed, [])

    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        request.record.begin(Target(self.id), as_stored=True)
        if not request.routes:
            raise ModelError(
                f"SemanticRouter only routes, and {request.agent_name!r} has nobody to route to. "
                "Use it for a triage agent or a leader whose team has members."
            )
        content = _colleagues_answer(request)
        if content is None:
            asked = current_request(request.transcript)
            route, score = await anyio.to_thread.run_sync(self._nearest, asked, request.routes)
            must_choose = "member_id" in (request.schema or {}).get("properties", ())  # Strict routing asks so.
            usual = _THRESHOLD_WITH_EXAMPLES if route.hints.examples else _THRESHOLD
            if score >= (usual if self.threshold is None else self.threshold) or must_choose:
                return Completion(calls=[(route.tool, route.arguments)])._by(self)
            offers = [f"- {route.name}: {route.role}" if route.role else f"- {route.name}" for route in request.routes]
            content = "\n".join(["I could not tell who should handle that. This team can help with:", *offers])
        text.write(content)
        return Completion(content)._by(self)

    def _nearest(self, message: str, routes: tuple[Route, ...]) -> tuple[Route, float]:
        meaning = self._embedder.embed([message])[0]
        scores = [_similarity(self._vectors_of(route), meaning) for route in routes]
        return routes[scores.index(max(scores))], max(scores)

    def _vectors_of(self, route: Route) -> "NDArray[np.float32]":
        import numpy as np

        texts = (f"{route.name}: {route.role}" if route.role else route.name, *route.hints.tools, *route.hints.examples)
        with _embedding:  # A burst of requests waits for one thread to do this.
            if texts not in self._vectors:
                if len(self._vectors) >= _MAX_CACHED_MEMBERS:
                    self._vectors.clear()
                # One at a time, since a quantized model's vectors depend a little on the rest of their batch.
                self._vectors[texts] = np.concatenate([self._embedder.embed([text]) for text in texts])
            return self._vectors[texts]


def _similarity(vectors: "NDArray[np.float32]", meaning: "NDArray[np.float32]") -> float:
    """Half by the nearest text, and half by the centre of them all, which a chance word in one of them cannot sway."""
    centre = vectors.mean(axis=0)
    return float((vectors @ meaning).max() + centre @ meaning / (centre @ centre) ** 0.5) / 2


def _colleagues_answer(request: ModelRequest) -> str | None:
    """What came of routing the current request, or None if it has not been routed."""
    since: list[Message] = []
    for message in reversed(request.transcript):
        if isinstance(message, UserMessage):
            break
        since.append(message)
    replies = [message for message in since if isinstance(message, AssistantMessage)]
    theirs = [reply for reply in replies if reply.agent_name != request.agent_name]
    results = [message for message in since if isinstance(message, ToolMessage)]
    if not theirs:  # A delegation's answer is its result. So is the reason why a transfer was refused.
        return (results[0].content or "The request was passed on, and the answer was empty.") if results else None
    if said := next((reply.content for reply in theirs if reply.content.strip()), None):
        return said
    work = {call.id for reply in theirs for call in reply.calls if not call.name.startswith("transfer_back_to_")}
    if found := next((result.content for result in results if result.call_id in work and result.content), None):
        return found
    # A colleague that was still active from the last task may hand back a request that nobody has routed yet.
    was_routed = len(theirs) < len(replies)
    return f"{theirs[0].agent_name} handed the request back without an answer." if was_routed else None
