"""A swarm: agents transfer to each other through tools of their own, and the last speaker stays active."""

from teambus.core.kinds.base import Kind


class Swarm(Kind):
    name = "swarm"
