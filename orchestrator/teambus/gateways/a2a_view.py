"""A team as an A2A card, and a task as an A2A task."""

from importlib import metadata
from typing import Any
from urllib.parse import quote, urlencode

from a2a import types as a2a
from a2a.helpers import new_data_part
from google.protobuf.timestamp_pb2 import Timestamp

from teambus import TaskView, WaitView
from teambus.gateways.about import description_of, specialists
from teambus.gateways.exact import exact_text
from teambus_protocol.schema.attachments import VISIBLE_TYPES
from teambus_protocol.schema.messages import ToolMessage
from teambus_protocol.schema.results import Result
from teambus_protocol.schema.teams import TeamSpec

State = a2a.TaskState
ANSWER = "answer"
"""The id of a task's last artifact. Any before it are files that its tools gave."""


def card_of(team: TeamSpec, url: str, *, has_token: bool) -> a2a.AgentCard:
    about = description_of(team)
    skills = [
        a2a.AgentSkill(id=each.id, name=each.name, description=about_it, tags=[each.id], examples=each.all_examples())
        for each in specialists(team)
        for about_it in [" ".join(each.all_tools().values()).strip() or f"A member of {team.name}."]
    ]
    skills[:0] = [a2a.AgentSkill(id="team", name=team.name, description=about, tags=["team"], examples=team.examples)]
    card = a2a.AgentCard(
        name=team.name,
        description=about,
        version=metadata.version("teambus"),
        supported_interfaces=[a2a.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=["text/plain", "application/json", *VISIBLE_TYPES],
        default_output_modes=["text/plain", *["application/json"] * bool(team.output_schema)],
        skills=skills,
    )
    if has_token:
        card.security_schemes["token"].http_auth_security_scheme.scheme = "Bearer"
        card.security_requirements.add().schemes["token"].SetInParent()
    return card


class A2ATask:
    """A task's view in A2A's terms."""

    def __init__(self, view: TaskView, origin: str, *, approvals: bool) -> None:
        """`origin` is the web server's address. With `approvals`, they are put to the caller."""
        self.view = view
        self._origin = origin
        self._approvals = approvals
        self._where: dict[str, Any] = {"task_id": view.task_id, "context_id": view.session_id}

    def files(self) -> list[a2a.Artifact]:
        return [] if self.view.guarded else [self._files_of(result) for result in self.view.results_with_files]

    def asked(self) -> WaitView | None:
        """Returns the oldest wait that the caller can end."""
        return next((wait for wait in self.view.waits if wait.question or (wait.approval and self._approvals)), None)

    def task(self) -> a2a.Task:
        view = self.view
        task = a2a.Task(id=view.task_id, context_id=view.session_id, status=self.a2a_status())
        if view.message is not None:
            message_id = view.task_id.rpartition("@")[0] or view.task_id
            task.history.append(self._message(message_id, view.message, a2a.Role.ROLE_USER))
        for wait in view.ended_waits:
            if wait.question and (verdict := wait.verdict) and verdict.answer is not None:
                answer = self._message(verdict.key or f"{wait.id}-answer", verdict.answer, a2a.Role.ROLE_USER)
                task.history.extend([self._message(wait.id, wait.question.text), answer])
        task.artifacts.extend(self.files())
        if result := view.result:
            task.artifacts.extend([answer_of(result)] if result.status == "done" else [])
            usage, warnings = result.usage, result.to_dict()["warnings"]
            spent = {"inputTokens": usage.input_tokens, "outputTokens": usage.output_tokens, "cost": usage.cost}
            task.metadata.update({"usage": spent, "warnings": warnings})
        return task

    def a2a_status(self) -> a2a.TaskStatus:
        state, said = self._state()
        (at := Timestamp()).FromMilliseconds(int(self.view.updated_at * 1000))
        message = said and self._message(wait.id if (wait := self.asked()) else f"{self.view.task_id}-status", said)
        return a2a.TaskStatus(state=state, message=message or None, timestamp=at)

    def status_update(self) -> a2a.TaskStatusUpdateEvent:
        return a2a.TaskStatusUpdateEvent(status=self.a2a_status(), **self._where)

    def file_updates(self, start: int) -> list[a2a.TaskArtifactUpdateEvent]:
        return [
            a2a.TaskArtifactUpdateEvent(artifact=each, last_chunk=True, **self._where) for each in self.files()[start:]
        ]

    def text_update(self, text: str, *, append: bool, last: bool = False) -> a2a.TaskArtifactUpdateEvent:
        piece = a2a.Artifact(artifact_id=ANSWER, parts=[a2a.Part(text=text)])
        return a2a.TaskArtifactUpdateEvent(artifact=piece, append=append, last_chunk=last, **self._where)

    def last_update(self, result: Result, draft: str) -> a2a.TaskArtifactUpdateEvent:
        """Ends the text that was streamed, or replaces it."""
        if (answer := answer_of(result)).parts[0].text == draft != "":
            return self.text_update("", append=True, last=True)
        return a2a.TaskArtifactUpdateEvent(artifact=answer, last_chunk=True, **self._where)

    def _state(self) -> tuple[a2a.TaskState, str]:
        if result := self.view.result:
            if not result.error:
                return (State.TASK_STATE_COMPLETED if result.status == "done" else State.TASK_STATE_CANCELED), ""
            if result.error.code == "policy":
                return State.TASK_STATE_REJECTED, result.content
            return State.TASK_STATE_FAILED, f"{result.error.message} ({result.error.code})"
        if wait := self.asked():
            return State.TASK_STATE_INPUT_REQUIRED, wait.question.text if wait.question else _approval_text(wait)
        if self.view.status == "awaiting_approval":
            return State.TASK_STATE_WORKING, "A call waits for approval by the team's own people."
        return (
            State.TASK_STATE_SUBMITTED if self.view.status in ("scheduled", "queued") else State.TASK_STATE_WORKING
        ), ""

    def _files_of(self, result: ToolMessage) -> a2a.Artifact:
        """Returns a result's files by address, since a task is sent whole with each look at it."""
        artifact = a2a.Artifact(artifact_id=result.call_id, name=result.name)
        for index, file in enumerate(result.attachments):
            query = urlencode({"id": self.view.task_id, "call": result.call_id, "index": index})
            url = f"{self._origin}/a2a/{quote(self.view.team, safe='')}/attachment?{query}"
            artifact.parts.add(url=url, filename=file.name, media_type=file.media_type)
        return artifact

    def _message(self, id: str, text: str, role: a2a.Role = a2a.Role.ROLE_AGENT) -> a2a.Message:
        return a2a.Message(message_id=id, role=role, parts=[a2a.Part(text=text)], **self._where)


def answer_of(result: Result) -> a2a.Artifact:
    value = result.content if result.output is None else result.output
    part = a2a.Part(text=value) if isinstance(value, str) else new_data_part(value, "application/json")
    return a2a.Artifact(artifact_id=ANSWER, parts=[part])


def _approval_text(wait: WaitView) -> str:
    assert wait.approval
    asks = f"{wait.approval.agent_name} asks to run {wait.approval.tool} with {exact_text(wait.approval.arguments)}"
    return f'{asks}\nReply "approve {wait.id}", or "deny {wait.id}" and a reason.'
