"""For testing teams without a language model.

triage = Agent("triage", model=ScriptedModel([call("transfer_to_orders"), "It is on its way."]))
"""

from teambus_worker.models.base import ModelRequest
from teambus_worker.models.scripted import ScriptedModel, call

__all__ = ["ModelRequest", "ScriptedModel", "call"]
