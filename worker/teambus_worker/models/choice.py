"""From what a user gave as `model=` to the model itself."""

import os
from collections.abc import Sequence

from teambus_protocol.errors import InvalidInput
from teambus_worker.models.base import Model
from teambus_worker.models.fallback import Fallback
from teambus_worker.models.openai import OpenAIChat
from teambus_worker.models.params import check_params

__all__ = ["MODEL_VARIABLE", "check_params", "resolve_model"]

MODEL_VARIABLE = "TEAMBUS_MODEL"


def resolve_model(model: Model | str | Sequence[Model | str] | None) -> Model:
    """Raises `InvalidInput` for whatever can be seen to be wrong without reaching a server."""
    if model is None:
        model = [id for part in os.environ.get(MODEL_VARIABLE, "").split(",") if (id := part.strip())]
        if not model:
            raise InvalidInput(
                f"No model is set. Pass model= to the agent, or set {MODEL_VARIABLE} to a model's id, with "
                "OPENAI_API_KEY for OpenAI or OPENAI_BASE_URL for any compatible server. For example: "
                f"export {MODEL_VARIABLE}=qwen3:8b OPENAI_BASE_URL=http://localhost:11434/v1"
            )
    if isinstance(model, str):
        model = OpenAIChat(model)
    if isinstance(model, OpenAIChat):
        model.check()
    if isinstance(model, Model):
        return model
    if isinstance(model, list | tuple) and model and None not in model:
        models = [resolve_model(each) for each in model]
        return models[0] if len(models) == 1 else Fallback(models)
    raise InvalidInput(
        f"This {type(model).__name__} is not a model. Give a model's id, an OpenAIChat(...), or a list of those."
    )
