"""A running `teambus web`, with the teams behind it, as a test sees it."""

import contextlib
import http.client
import json
import re
from dataclasses import dataclass
from urllib.parse import urlencode

import openai
from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import PATIENCE, wait_until


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Site:
    def __init__(self, cli, *teams, env=None, options=()):
        self.cli, self.env = cli, env or {}
        self.token = self.env.get("TEAMBUS_WEB_TOKEN")
        self._options = options if self.token else ["--no-token", *options]
        starting = [cli.start("up", f"tests.orchestrator.web.teams:{team}", ready=None, env=self.env) for team in teams]
        self.port = 0
        self.start_server()
        self.teams = {team: process.wait_for("is ready") for team, process in zip(teams, starting, strict=True)}

    def start_server(self):
        self.server = self.cli.start("web", "--port", self.port, *self._options, ready="is ready", env=self.env)
        self.url = re.search(r"ready on (\S+)", self.server.output)[1]
        self.port = int(self.url.rpartition(":")[2])

    @contextlib.contextmanager
    def open(self, path, body=None, *, headers=None, method=None, **query):
        """A header that is None is left out."""
        usual = {"Content-Type": "application/json", "Authorization": self.token and f"Bearer {self.token}"}
        sent = {name: value for name, value in (usual | (headers or {})).items() if value is not None}
        data = json.dumps(body) if isinstance(body, dict) else body
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            target = f"{path}?{urlencode(query)}" if query else path
            connection.request(method or ("GET" if body is None else "POST"), target, data, sent)
            yield connection

    def ask(self, *arguments, **options):
        with self.open(*arguments, **options) as connection:
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())

    def openai(self, **options):
        return openai.OpenAI(**{"base_url": f"{self.url}/v1", "api_key": self.token or "unused", **options})

    def submit(self, team, message, task_id, session_id=None):
        task = {"team": team, "message": message, "task_id": task_id, "session_id": session_id or task_id}
        assert self.ask("/api/tasks", task).status == 200

    def run(self, team, message, task_id, session_id):
        """Waits for the task to end, since a message that the page sends to a busy session joins its task."""
        self.submit(team, message, task_id, session_id)
        return self.result(task_id)

    def events(self, task_id, **query):
        """All of a task's events, once it has ended."""
        lines = self.ask("/api/task/events", id=task_id, **query).text.splitlines()
        sent = [json.loads(line[6:]) for line in lines if line.startswith("data: ")][1:-1]
        return [event for event in sent if event["type"] != "view"]

    def result(self, task_id):
        return self.events(task_id)[-1]["result"]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.ask("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"teambus_{name}"]
        values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
        return sum(values) if values else None

    def hold(self, name):
        return Hold(self.cli.folder, name)

    def pid_of(self, agent):
        def workers():
            return [row["pid"] for row in self.cli.json("agents", env=self.env) if row["name"] == agent]

        return wait_until(workers, f"a worker of {agent}")[0]


class Hold:
    def __init__(self, folder, name):
        self._hold, self._reached = folder / f"{name}.hold", folder / f"{name}.reached"
        self._hold.touch()

    def wait(self):
        wait_until(self._reached.exists, self._reached.name)

    def release(self):
        self._hold.unlink()
