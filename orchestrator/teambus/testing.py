"""For testing teams without a language model.

triage = Agent("triage", model=ScriptedModel([call("transfer_to_orders"), "It is on its way."]))
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from teambus_worker.models.base import ModelRequest
from teambus_worker.models.scripted import ScriptedModel, call

if TYPE_CHECKING:
    from teambus.replay.compare import ReplayRow
    from teambus.teams.base import TeamDefinition

__all__ = ["ModelRequest", "ScriptedModel", "call", "replay"]


async def replay(team: "TeamDefinition", path: str | os.PathLike[str], *, recorded: bool = True) -> "list[ReplayRow]":
    """Runs the tasks of a file from `teambus session export --full` against the team's code, and says what differs.

    It needs no bus, and runs no tool or step. Unless `recorded`, the team's own models are asked.
    """
    from teambus.replay.run import replay_file
    from teambus.serve.plan import Plan

    return await replay_file(Plan(team), Path(path), recorded=recorded)
