"""Loading an APP, `file.py[:name]` or `module[:name]`, and the jobs that a child finds by loading it again."""

import importlib
import importlib.util
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from teambus.local.importing import importing
from teambus.local.jobs import Job, WorkerJob
from teambus.serve.plan import Plan
from teambus.teams.base import TeamDefinition
from teambus.teams.swarm import SwarmDefinition
from teambus_protocol.schema.errors import InvalidInput, TeambusError
from teambus_protocol.schema.ids import agent_id, service_queue
from teambus_worker.agent.base import LocalAgent
from teambus_worker.runtime.worker import AgentQueue


class App:
    def __init__(self, text: str) -> None:
        self.text = text
        source, self._name = _split(text)
        found = vars(_load(source))
        self._teams = {name: value for name, value in found.items() if isinstance(value, TeamDefinition)}
        self._agents = {name: value for name, value in found.items() if isinstance(value, LocalAgent)}
        for name, team in self._teams.items():
            team._name_after(name)
        if self._name and self._name not in self._teams | self._agents:
            raise InvalidInput(f"{source} has no team or agent called {self._name!r}. {self._contents()}")

    def plan(self) -> Plan:
        return Plan(self.team())

    def team(self) -> TeamDefinition:
        """An agent alone is a team of one."""
        chosen = self._chosen()
        return chosen if isinstance(chosen, TeamDefinition) else SwarmDefinition([chosen], name=chosen.service_id)

    def worker_job(self, member: str | None) -> WorkerJob:
        chosen = self._chosen()
        if not isinstance(chosen, TeamDefinition):
            if member is not None and agent_id(member) != agent_id(chosen.name):
                raise InvalidInput(f"{self.text} is the agent {chosen.name!r}, not a team. Leave out --agent.")
            teams = [*self._teams.values(), self.team()]
            held = [each for team in teams for job in Plan(team).workers if job.agent is chosen for each in job.queues]
            queues = {queue.name: queue for queue in (AgentQueue(service_queue(chosen.service_id)), *held)}
            return WorkerJob(chosen, tuple(queues.values()))
        jobs = Plan(chosen).by_path
        matches = [job for path, job in jobs.items() if member and agent_id(member) == agent_id(job.agent.name)]
        if member in jobs or len(matches) == 1:
            return jobs[member] if member in jobs else matches[0]
        problem = (
            "Say which agent to serve" if member is None else f"{member!r} names no one local agent of the team. Choose"
        )
        raise InvalidInput(f"{problem} with --agent: {', '.join(jobs)}.")

    def _chosen(self) -> Any:
        if self._name:
            return (self._teams | self._agents)[self._name]
        nested = {id(member) for team in self._teams.values() for member in team._members}
        outermost = {id(team): team for team in self._teams.values() if id(team) not in nested}
        agents = {id(agent): agent for agent in self._agents.values()}
        candidates: list[Any] = [*(outermost or agents).values()]
        if len(candidates) == 1:
            return candidates[0]
        advice = f"Name one, as in {self.text}:NAME." if candidates else "Define one at the top of the file."
        raise InvalidInput(f"{self._contents()} {advice}")

    def _contents(self) -> str:
        teams, agents = ", ".join(self._teams) or "none", ", ".join(self._agents) or "none"
        return f"The teams in {self.text} are: {teams}. Its agents are: {agents}."


def job_in(app: str, part: str | None) -> Job:
    """`part` is a member's path, "" for the coordinator, or None for the agent that the APP names."""
    if part is None:
        return App(app).worker_job(None)
    plan = App(app).plan()
    return plan.by_path[part] if part else plan.coordinator


@dataclass(frozen=True)
class JobInApp:
    """Unpickles as that job, by importing the APP, so nothing in the APP needs to be fit for pickling."""

    app: str
    part: str | None

    def __reduce__(self) -> tuple[Any, ...]:
        return job_in, (self.app, self.part)


def folder_of(app: str) -> Path:
    """Returns the folder from which an APP imports its neighbours."""
    source, _ = _split(app)
    return Path(source).absolute().parent if _is_file(source) else Path.cwd()


def _split(app: str) -> tuple[str, str]:
    source, colon, name = app.rpartition(":")
    return (source, name) if colon and name.isidentifier() else (app, "")


def _is_file(source: str) -> bool:
    return source.endswith(".py") or "/" in source


def _load(source: str) -> ModuleType:
    is_file = _is_file(source)
    path = Path(source).absolute()
    if is_file and not path.is_file():
        raise InvalidInput(f"There is no file {source}. APP is file.py[:name] or module[:name].")
    folder = str(folder_of(source))
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        with importing():
            return _load_file(path) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and not is_file and f"{source}.".startswith(f"{error.name}."):
            raise InvalidInput(f"There is no module {source!r}. APP is file.py[:name] or module[:name].") from None
        raise InvalidInput(f"Cannot import {source}{_where(error, folder)}: {_what(error)}") from None


def _load_file(path: Path) -> ModuleType:
    known = sys.modules.get(path.stem)
    if known and getattr(known, "__file__", None) == str(path):
        return known
    name = path.stem if known is None and path.stem.isidentifier() else f"teambus_app_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise InvalidInput("It is not a Python file.")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _where(error: BaseException, folder: str) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(folder) and "site-packages" not in frame.filename]
    own = [frame for frame in own if frame.name == "<module>"]
    return f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""


def _what(error: BaseException) -> str:
    if isinstance(error, TeambusError):
        return str(error)
    remedy = "Install that package" if isinstance(error, ModuleNotFoundError) else "Correct that"
    return f"{type(error).__name__}: {error}. {remedy}, and run this again."
