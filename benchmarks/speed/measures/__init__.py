"""The measures by name, in the order in which they are run and reported."""

from benchmarks.speed.measures import (
    burst,
    compare,
    durability,
    idle,
    listing,
    long_chat,
    long_session,
    long_turn,
    real_size,
    scaling,
    sessions,
    startup,
    storage,
    streaming,
    traffic,
)

MEASURES = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        real_size,
        long_chat,
        compare,
        startup,
        idle,
        burst,
        sessions,
        listing,
        long_session,
        traffic,
        long_turn,
        streaming,
        durability,
        storage,
        scaling,
    )
}
