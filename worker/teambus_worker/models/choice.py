"""From what a user gave as `model=` to the model itself."""

import os
from collections.abc import Sequence

from teambus_protocol.schema.errors import InvalidInput
from teambus_worker.models.base import Model
from teambus_worker.models.custom import Custom
from teambus_worker.models.fallback import Fallback
from teambus_worker.models.openai.model import OpenAIChat
from teambus_worker.models.provider.catalogue import names_a_provider
from teambus_worker.models.provider.model import ProviderModel
from teambus_worker.models.scripted import ScriptedModel
from teambus_worker.models.semantic import SemanticRouter
from teambus_worker.models.served import ServedModel

MODEL_VARIABLE = "TEAMBUS_MODEL"
ModelChoice = Model | str | Sequence[Model | str] | None


def resolve_model(model: ModelChoice) -> Model:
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
        # A server of the user's own may have a model of any name.
        hosted = names_a_provider(model) and not os.environ.get("OPENAI_BASE_URL")
        model = ProviderModel(model) if hosted else OpenAIChat(model)
    if isinstance(model, ServedModel):
        model.check()
    if isinstance(model, ServedModel | ScriptedModel | SemanticRouter | Fallback):
        return model
    if isinstance(model, Model):
        return Custom(model)
    if isinstance(model, list | tuple) and model and None not in model:
        models = [resolve_model(each) for each in model]
        return models[0] if len(models) == 1 else Fallback(models)
    raise InvalidInput(
        f"This {type(model).__name__} is not a model. Give a model's id, an OpenAIChat(...), a ProviderModel(...), "
        "an instance of your own subclass of Model, or a list of those."
    )


def is_scripted(model: object) -> bool:
    """Whether a `ScriptedModel` may answer for this model, or for this list of them."""
    choices = model.models if isinstance(model, Fallback) else model if isinstance(model, list | tuple) else ()
    return isinstance(model, ScriptedModel) or any(map(is_scripted, choices))
