"""What a turn uses of its team's code, which cannot cross the bus."""

from typing import NamedTuple

from teambus_worker.models.base import Model
from teambus_worker.tools.hooks import Hook


class TeamParts(NamedTuple):
    summary_model: Model | None = None
    hooks: tuple[Hook, ...] = ()
    """Outermost first. The agent's own come last."""
