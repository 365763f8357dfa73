"""Giving a client a result's output as a value of its own type."""

from collections.abc import Callable

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.results import Result


def reading_as(output_type: object) -> Callable[[Result], Result]:
    """A type that cannot be used is refused now, before any task is submitted."""
    if output_type is None:
        return lambda result: result
    from teambus_worker.agent.output import OutputType

    reader = OutputType(output_type)

    def typed(result: Result) -> Result:
        try:
            return reader.in_result(result)
        except ValueError as problem:
            raise InvalidInput(
                f"The task {result.task_id!r} is done, but its answer does not have that output_type: {problem}. "
                "Give the team the same type. `client.task(id).result()` has the answer as it is."
            ) from None

    return typed
