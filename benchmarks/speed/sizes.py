"""How much of everything is run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    rounds: int
    """Where systems are compared."""
    repeats: int
    """Elsewhere."""
    busy_seconds: float
    single_seconds: float
    cold_starts: int
    idle_seconds: float
    burst: int
    few_sessions: int
    many_sessions: int
    release_seconds: float
    """How long the server has to give memory back. An idle Go program collects its garbage every two minutes."""
    young_session: int
    old_session: int
    neighbours: int
    """Tasks averaged over. A snapshot is in every 25th entry, so 25 tasks cover whole cycles of any length."""
    streamed: int
    stored: int
    conversation_rounds: int
    """In the job of real size."""
    conversations_at_once: int
    long_chat: int
    late_task: int
    short_turn: int
    long_turn: int
    turn_repeats: int
    listed_tasks: int
    listed_session: int
    """Tasks in each of the long sessions among them."""
    listings: int


FULL = Sizes(
    rounds=15,
    repeats=3,
    busy_seconds=1.5,
    single_seconds=0.6,
    cold_starts=11,
    idle_seconds=5,
    burst=1000,
    few_sessions=1000,
    many_sessions=100_000,
    release_seconds=150,
    young_session=100,
    old_session=1000,
    neighbours=25,
    streamed=200,
    stored=1000,
    conversation_rounds=3,
    conversations_at_once=16,
    long_chat=150,
    late_task=200,
    short_turn=50,
    long_turn=500,
    turn_repeats=7,
    listed_tasks=100_000,
    listed_session=200,
    listings=5,
)
QUICK = Sizes(
    rounds=2,
    repeats=1,
    busy_seconds=0.5,
    single_seconds=0.3,
    cold_starts=2,
    idle_seconds=2,
    burst=100,
    few_sessions=100,
    many_sessions=1000,
    release_seconds=2,
    young_session=60,
    old_session=120,
    neighbours=4,
    streamed=20,
    stored=100,
    conversation_rounds=1,
    conversations_at_once=2,
    long_chat=45,
    late_task=30,
    short_turn=10,
    long_turn=100,
    turn_repeats=2,
    listed_tasks=500,
    listed_session=10,
    listings=2,
)
