"""The kinds of team. To add one, subclass `Kind`, and have a team's definition name it."""

from teambus.core.kinds.base import Kind
from teambus.core.kinds.collaborate import Collaborate
from teambus.core.kinds.coordinate import Coordinate
from teambus.core.kinds.hub import Hub
from teambus.core.kinds.route import Route
from teambus.core.kinds.swarm import Swarm
from teambus.core.kinds.workflow import Workflow

BUILT_IN: dict[str, Kind] = {
    kind.name: kind for kind in (Swarm(), Hub(), Route(), Coordinate(), Collaborate(), Workflow())
}
