"""A router that needs no language model: it compares what a request means with each colleague's role."""

import asyncio
from typing import TYPE_CHECKING

from teambus_protocol.errors import InvalidInput, MissingExtra, ModelError
from teambus_protocol.ids import new_call_id
from teambus_protocol.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage, current_request
from teambus_worker import embeddings
from teambus_worker.models.base import Completion, Model, ModelRequest, Route, TextSink

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_MAX_CACHED_ROLES = 4096


class SemanticRouter(Model):
    """Sends each request to the colleague whose role is nearest, and relays the answer word for word.

    Args:
        threshold: The least cosine similarity that counts as a match. Below it, the router says what the team can do.
        model: The embedding model, as a Hugging Face repository or a folder.
    """

    id = "semantic-router"

    def __init__(self, *, threshold: float = 0.15, model: str = embeddings.DEFAULT_MODEL) -> None:
        if not isinstance(threshold, int | float) or not -1 <= threshold <= 1:
            raise InvalidInput(f"The threshold must be a cosine similarity, from -1 to 1, not {threshold!r}.")
        self.threshold = threshold
        self._embedder = embeddings.Embedder(model)
        self._roles: dict[str, NDArray[np.float32]] = {}

    def __repr__(self) -> str:
        return f"SemanticRouter(threshold={self.threshold}, model={self._embedder.model!r})"

    async def open(self) -> None:
        if not embeddings.available():
            raise MissingExtra.of("SemanticRouter", "embeddings")
        await asyncio.to_thread(self._embedder.embed, [])

    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        if not request.routes:
            raise ModelError(
                f"SemanticRouter only routes, and {request.agent_name!r} has nobody to route to. "
                "Use it for a triage agent or a leader whose team has members."
            )
        content = _colleagues_answer(request)
        if content is None:
            route, score = await asyncio.to_thread(self._nearest, current_request(request.messages), request.routes)
            must_choose = "member_id" in (request.schema or {}).get("properties", ())  # Strict routing asks so.
            if score >= self.threshold or must_choose:
                call = ToolCall(new_call_id(), route.tool, route.arguments)
                return Completion(AssistantMessage(calls=(call,), agent_name=request.agent_name, model=self.id))
            offers = [f"- {route.name}: {route.role}" if route.role else f"- {route.name}" for route in request.routes]
            content = "\n".join(["I could not tell who should handle that. This team can help with:", *offers])
        text.write(content)
        return Completion(AssistantMessage(content, agent_name=request.agent_name, model=self.id))

    def _nearest(self, message: str, routes: tuple[Route, ...]) -> tuple[Route, float]:
        roles = [f"{route.name}: {route.role}" if route.role else route.name for route in routes]
        # Other threads are in here too, so the cache is replaced and never changed.
        known = self._roles if len(self._roles) < _MAX_CACHED_ROLES else {}
        if new := [role for role in roles if role not in known]:
            # One at a time, since a quantized model's vectors depend a little on the rest of their batch.
            self._roles = known = known | {role: self._embedder.embed([role])[0] for role in new}
        meaning = self._embedder.embed([message])[0]
        scores = [float(known[role] @ meaning) for role in roles]
        return routes[scores.index(max(scores))], max(scores)


def _colleagues_answer(request: ModelRequest) -> str | None:
    """What came of routing the current request, or None if it has not been routed."""
    since: list[Message] = []
    for message in reversed(request.messages):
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
