"""Every subject, stream and consumer name.

A *key* is the two tokens `<team>.<session>`, and a *queue* is the one token that an agent's turns are filed under.
"""

from teambus_protocol.ids import token

ALL = "*"


def session_key(team: str, session_id: str) -> str:
    return f"{token(team)}.{token(session_id)}"


def team_keys(team: str) -> str:
    """Matches the key of every session of the team."""
    return f"{token(team)}.*"


def service_queue(service_id: str) -> str:
    return token(service_id)


def member_queue(team: str, *path: str) -> str:
    """The queue of an agent that is private to its team. No service's queue holds `=`."""
    return f"{token(team)}={token('/'.join(path))}"


class Names:
    def __init__(self, namespace: str) -> None:
        self.root = f"teambus.{token(namespace)}"
        prefix = f"teambus_{token(namespace)}"
        self.sessions = f"{prefix}_sessions"
        """Session logs and what points into them. Kept until deleted."""
        self.inboxes = f"{prefix}_inboxes"
        self.turns = f"{prefix}_turns"
        self.journals = f"{prefix}_journals"
        """Kept a little longer than any turn may last."""
        self.registry = f"{prefix}_registry"
        self.set_aside = f"{prefix}_set_aside"

    def subjects_of(self, stream: str) -> list[str]:
        kinds = {
            self.sessions: ("log", "task", "approval", "part"),
            self.inboxes: ("inbox",),
            self.turns: ("turn",),
            self.journals: ("journal", "passing"),
            self.registry: ("team", "agent", "parked"),
            self.set_aside: ("aside",),
        }
        return [f"{self.root}.{kind}.>" for kind in kinds[stream]]

    def log(self, key: str) -> str:
        return f"{self.root}.log.{key}"

    def task(self, task_id: str | None) -> str:
        return f"{self.root}.task.{_or_all(task_id)}"

    def approval(self, approval_id: str) -> str:
        return f"{self.root}.approval.{token(approval_id)}"

    def parts(self, stream: str, key: str) -> str:
        """Where the parts of a session's large bodies go."""
        return f"{self.root}.{'part' if stream == self.sessions else 'passing'}.{key}"

    def inbox(self, key: str) -> str:
        return f"{self.root}.inbox.{key}"

    def turn(self, queue: str, key: str, number: int | str) -> str:
        return f"{self.root}.turn.{queue}.{key}.{number}"

    def journal(self, key: str, number: int | str) -> str:
        return f"{self.root}.journal.{key}.{number}"

    def team(self, name: str | None) -> str:
        return f"{self.root}.team.{_or_all(name)}"

    def agent(self, queue: str) -> str:
        return f"{self.root}.agent.{queue}"

    def parked(self, approval_id: str | None) -> str:
        return f"{self.root}.parked.{_or_all(approval_id)}"

    def aside(self, stream: str) -> str:
        return f"{self.root}.aside.{stream}"

    # The rest are core subjects, which store nothing.

    def event(self, key: str, type: str) -> str:
        """The only public subject."""
        return f"{self.root}.events.{key}.{type}"

    def feed(self, key: str) -> str:
        """The server repeats each stored log entry here, and workers add their progress."""
        return f"{self.root}.feed.{key}"

    def reports(self, key: str, coordinator: str = "") -> str:
        """Reaches one of the team's coordinators, or the one named."""
        return f"{self.root}.report.{key.partition('.')[0]}.{coordinator or 'any'}"

    def coordinators(self, team: str) -> str:
        return f"{self.root}.coordinators.{token(team)}"

    def workers(self) -> str:
        return f"{self.root}.workers"

    def holder(self, worker: str, verb: str) -> str:
        return f"{self.root}.holder.{worker}.{verb}"

    def registry_changed(self) -> str:
        return f"{self.root}.changed"

    @staticmethod
    def consumer(queue_or_team: str) -> str:
        return f"q_{queue_or_team}"

    @staticmethod
    def key_in(subject: str) -> str:
        """The key in a log, feed or inbox subject."""
        return subject.split(".", 3)[3]

    @staticmethod
    def turn_in(subject: str) -> tuple[str, int]:
        """The key and the number in a turn's subject."""
        *_, team, session, number = subject.split(".")
        return f"{team}.{session}", int(number) if number.isdecimal() else 0


def _or_all(text: str | None) -> str:
    return ALL if text is None else token(text)
