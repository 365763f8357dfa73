"""The agents that can be members of a team."""

from collections.abc import Iterable

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_id
from teambus_worker.agent.base import LocalAgent
from teambus_worker.tools.base import Addressee


class RemoteDefinition(Addressee):
    def __init__(self, service_id: str, *, context_keys: Iterable[str] | None = None) -> None:
        self.service_id = check_id("service_id", service_id)
        self.name = service_id
        if isinstance(context_keys, str) or not isinstance(context_keys, Iterable | None):
            raise InvalidInput(f'The context_keys of {service_id!r} must be a list: context_keys=["plan"].')
        self.context_keys = (
            None if context_keys is None else tuple(check_id("context key", key) for key in context_keys)
        )

    def __repr__(self) -> str:
        return f"RemoteAgent({self.service_id!r})"


AnyAgent = LocalAgent | RemoteDefinition
