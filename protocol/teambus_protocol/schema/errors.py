"""Every error that teambus raises. Each message names the cause and the remedy."""

from teambus_protocol.schema.results import Failure, Result


class TeambusError(Exception):
    """The base of all teambus errors."""


class InvalidInput(TeambusError, ValueError):
    """An argument, file or setting cannot be used. Nothing was changed."""


class MissingExtra(InvalidInput, ImportError):
    """A feature needs packages that are not installed."""

    @classmethod
    def of(cls, feature: str, extra: str) -> "MissingExtra":
        return cls(f"{feature} needs the '{extra}' extra. Install it with: pip install 'teambus[{extra}]'")


class NotFound(InvalidInput, LookupError):
    """No session, agent, task, approval or question has that name."""


class TaskConflict(InvalidInput):
    """The task id is already in use for a different message."""


class Unavailable(TeambusError):
    """Something that is needed cannot be reached."""


class BusUnavailable(Unavailable):
    """The NATS server cannot be reached, or refuses us."""


class StoreFull(BusUnavailable):
    """JetStream has no room for more."""


class TeamUnavailable(Unavailable):
    """The bus knows no such team, or no coordinator serves it."""


class AgentUnavailable(Unavailable):
    """No worker serves that agent."""


class ModelError(TeambusError):
    """A model gave no usable reply, retries included."""


class ToolError(TeambusError):
    """Raise this in a tool to show the model exactly this message, with no traceback in the log."""


class StepFailed(TeambusError):
    """A workflow's step raised. `error_type` is the name of the exception's class."""

    def __init__(self, step: str, error_type: str, cause: str) -> None:
        super().__init__(step, error_type, cause)
        self.step, self.error_type, self.cause = step, error_type, cause

    def __str__(self) -> str:
        return f"The step {self.step!r} failed. {self.cause}"


class MemberFailed(TeambusError):
    """The member that a workflow called has failed; `error` says why."""

    def __init__(self, step: str, member: str, error: Failure) -> None:
        super().__init__(step, member, error)
        self.step, self.member, self.error = step, member, error

    def __str__(self) -> str:
        return f"{self.member} failed at the step {self.step!r} ({self.error.code}): {self.error.message}"


class OutcomeUnknown(TeambusError):
    """A workflow's step was cut off while it ran."""

    def __init__(self, step: str) -> None:
        super().__init__(step)
        self.step = step

    def __str__(self) -> str:
        return (
            f"The step {self.step!r} was interrupted, and its outcome is unknown. "
            "If it is safe to run again, give it idempotent=True."
        )


class TaskError(TeambusError):
    """A task ended without an answer. `result` holds its partial work."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result


class TaskFailed(TaskError):
    """The task failed; `result.error` says why."""

    def __str__(self) -> str:
        error = self.result.error
        return f"Task {self.result.task_id} failed" + (f" ({error.code}): {error.message}" if error else "")


class TaskCancelled(TaskError):
    """The task was cancelled."""

    def __str__(self) -> str:
        return f"Task {self.result.task_id} was cancelled."


class WaitTimeout(TeambusError, TimeoutError):
    """The wait is over, and the task goes on."""

    def __init__(self, task_id: str) -> None:
        super().__init__(task_id)
        self.task_id = task_id

    def __str__(self) -> str:
        return f"Stopped waiting for task {self.task_id}, which goes on. Fetch its result later by that id."
