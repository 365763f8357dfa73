"""The agents that can be members of a team."""

from teambus_protocol.schema.limits import check_id
from teambus_worker.agent.base import LocalAgent
from teambus_worker.tools.base import Addressee


class RemoteDefinition(Addressee):
    def __init__(self, service_id: str) -> None:
        self.service_id = check_id("service_id", service_id)
        self.name = service_id

    def __repr__(self) -> str:
        return f"RemoteAgent({self.service_id!r})"


AnyAgent = LocalAgent | RemoteDefinition
