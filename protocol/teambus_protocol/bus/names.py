"""Every subject, stream and consumer name.

A *key* is the two tokens `<team>.<session>`, and a *queue* is the one token that an agent's turns are filed under.
"""

from teambus_protocol.schema.ids import digest, token

ALL = "*"


class Names:
    def __init__(self, namespace: str) -> None:
        self.root = f"teambus.{token(namespace)}"
        prefix = f"teambus_{token(namespace)}"
        self.sessions = f"{prefix}_sessions"
        """Session logs and what points into them. Kept until deleted."""
        self.inboxes = f"{prefix}_inboxes"
        self.turns = f"{prefix}_turns"
        self.journals = f"{prefix}_journals"
        """Kept until their turns are in the log, and a little longer than any turn may last."""
        self.registry = f"{prefix}_registry"
        self.index = f"{prefix}_index"
        """What listings read. It can be rebuilt from the logs."""
        self.models = f"{prefix}_models"
        """What all workers know of each model: its budget, and that it has answered. Also gateways' notes."""
        self.set_aside = f"{prefix}_set_aside"

    def subjects_of(self, stream: str) -> list[str]:
        kinds = {
            self.sessions: ("log", "task", "approval", "part", "usage"),
            self.inboxes: ("inbox",),
            self.turns: ("turn",),
            self.journals: ("journal", "passing"),
            self.registry: ("team", "agent", "parked", "trigger"),
            self.index: ("index",),
            self.models: ("model",),
            self.set_aside: ("aside",),
        }
        return [f"{self.root}.{kind}.>" for kind in kinds[stream]]

    def log(self, key: str) -> str:
        return f"{self.root}.log.{key}"

    def task(self, task_id: str | None) -> str:
        return f"{self.root}.task.{_or_all(task_id)}"

    def approval(self, approval_id: str) -> str:
        return f"{self.root}.approval.{token(approval_id)}"

    def content(self, stream: str, key: str) -> str:
        """Where a session's content goes: to last with its log, or to go with its journals."""
        return f"{self.root}.{'part' if stream == self.sessions else 'passing'}.{key}"

    def tool_content(self, incarnation: str, id: str) -> str:
        """A file that a tool gave. An incarnation is a key, and how often that session has been deleted."""
        return f"{self.root}.part.{incarnation}.{id}"

    def ledger(self, key: str, task: str) -> str:
        return f"{self.root}.passing.{key}.{task}"

    def usage_page(self, team: str, day: int, page: str) -> str:
        return f"{self.root}.usage.page.{token(team)}.{day}.{page}"

    def usage_bookmark(self) -> str:
        return f"{self.root}.usage.bookmark"

    def user_name(self, team: str, user_hash: str) -> str:
        return f"{self.root}.usage.name.{token(team)}.{user_hash}"

    def inbox(self, key: str) -> str:
        return f"{self.root}.inbox.{key}"

    def wake_up(self, key: str) -> str:
        return f"{self.root}.inbox.{key}.wake"

    def ticket(self, key: str, priority: str) -> str:
        return f"{self.root}.inbox.{key}.{priority}"

    def notice(self, key: str) -> str:
        return f"{self.root}.inbox.{key}.finished"

    def turn(self, queue: str, key: str, number: int) -> str:
        return f"{self.root}.turn.{queue}.{key}.{number}"

    def turns_of(self, queue: str = ALL, key: str = "*.*") -> str:
        return f"{self.root}.turn.{queue}.{key}.>"

    def journal(self, key: str, number: int | str) -> str:
        return f"{self.root}.journal.{key}.{number}"

    def journals_of(self, team: str) -> str:
        """Everything that the team has in the stream of journals."""
        return f"{self.root}.*.{token(team)}.>"

    def team(self, name: str | None) -> str:
        return f"{self.root}.team.{_or_all(name)}"

    def agent(self, queue: str) -> str:
        return f"{self.root}.agent.{queue}"

    def parked(self, approval_id: str | None) -> str:
        return f"{self.root}.parked.{_or_all(approval_id)}"

    def position(self, team: str, trigger: str | None) -> str:
        return f"{self.root}.trigger.{token(team)}.{_or_all(trigger)}"

    def session_row(self, key: str) -> str:
        return f"{self.root}.index.session.{key}"

    def task_row(self, key: str, record: int | str) -> str:
        return f"{self.root}.index.task.{key}.{record}"

    def task_tag(self, tag: str, record: int | str) -> str:
        return f"{self.root}.index.tag.{tag}.{record}"

    def session_tag(self, tag: str, incarnation: str) -> str:
        return f"{self.root}.index.tag.{tag}.{incarnation}"

    def witness(self, key: str, number: int | str) -> str:
        """Says how far a turn's journal had got when a call began. It is in another stream, which may outlast that."""
        return f"{self.root}.index.witness.{key}.{number}"

    def index_built(self) -> str:
        """The number goes up when an index must be built again."""
        return f"{self.root}.index.built.3"

    def rebuilt_index(self) -> list[str]:
        """All of the index but what no log holds: quotas, families and failing notices."""
        return [
            f"{self.root}.index.{part}" for part in ("built", "built.>", "session.>", "task.>", "tag.>", "witness.>")
        ]

    def quota(self, team: str, counter: str) -> str:
        return f"{self.root}.index.quota.{token(team)}.{counter}"

    def family(self, family: str) -> str:
        """Counts the tasks that descend from one. A family is that one's key, and one more token."""
        return f"{self.root}.index.family.{family}"

    def failing_notice(self, team: str, record: int | str) -> str:
        return f"{self.root}.index.notice.{token(team)}.{record}"

    def model(self, model: str, fact: str) -> str:
        return f"{self.root}.model.{model}.{fact}"

    def request(self, fingerprint: str, request_id: str) -> str:
        """A gateway's note on a request. Like a model's fact, it has one value and expires after an hour."""
        return f"{self.root}.model.request.{token(fingerprint)}.{request_id}"

    def clock(self, reading_id: str) -> str:
        return f"{self.root}.model.clock.{reading_id}"

    def aside(self, stream: str, key: str) -> str:
        return f"{self.root}.aside.{stream}.{key}"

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

    def task_requests(self, team: str) -> str:
        """Reaches one of the team's coordinators, with a call's `ctx.submit`."""
        return f"{self.root}.submit.{token(team)}"

    def journal_news(self, coordinator: str) -> str:
        return f"{self.root}.news.{coordinator}"

    def coordinators(self, team: str) -> str:
        return f"{self.root}.coordinators.{token(team)}"

    def admission(self, team: str) -> str:
        """Where a team's coordinators tell each other what they have started and ended."""
        return f"{self.root}.admission.{token(team)}"

    def count_usage(self) -> str:
        return f"{self.root}.count_usage"

    def workers(self) -> str:
        return f"{self.root}.workers"

    def holder(self, worker: str, verb: str) -> str:
        return f"{self.root}.holder.{worker}.{verb}"

    def registry_changed(self) -> str:
        return f"{self.root}.changed"

    @staticmethod
    def consumer(queue_or_team: str) -> str:
        return f"v2_{queue_or_team}"

    @staticmethod
    def wake_up_consumer(team: str) -> str:
        return f"wake_{token(team)}"

    @staticmethod
    def notice_consumer(team: str) -> str:
        return f"finished_{token(team)}"

    def subscription_consumer(self, team: str, trigger: str, stream: str, subject: str) -> str:
        """Old servers cannot change a consumer's subject, so each subject has one of its own."""
        return f"teambus_{token(team)}_{token(trigger)}_{digest(self.root, team, trigger, stream, subject, length=8)}"

    @classmethod
    def consumers_of(cls, team: str) -> list[str]:
        """A team's own, all on the stream of inboxes."""
        return [cls.consumer(token(team)), cls.wake_up_consumer(team), cls.notice_consumer(team)]

    @staticmethod
    def key_in(subject: str) -> str:
        """The key in a log, feed or inbox subject."""
        return ".".join(subject.split(".")[3:5])

    @staticmethod
    def key_and_number_in(subject: str) -> tuple[str, int]:
        """Those at the end of the subject of a journal, a witness, or a session's tag."""
        *_, team, session, number = subject.split(".")
        return f"{team}.{session}", int(number) if number.isdecimal() else 0

    @staticmethod
    def turn_in(subject: str) -> tuple[str, int]:
        """The key and the number in a turn's subject."""
        team, session, number = subject.split(".")[4:7]
        return f"{team}.{session}", int(number) if number.isdecimal() else 0

    @staticmethod
    def queue_in(subject: str) -> str:
        """The queue in a turn's subject."""
        return subject.split(".")[3]


def _or_all(text: str | None) -> str:
    return ALL if text is None else token(text)
