"""A seeded simulation of one session: real coordinators, workers and agents, on a bus and a clock that are not.

    clock       an event loop whose time jumps ahead whenever every task waits
    bus         streams, queues and processes in memory
    effects     what really happened outside, which teambus never sees
    teams       the agents, tools and workflows, and a model that does as it is told
    world       what people and machines do to the session, at random
    checks      the guarantees, held against the effects
    programs    random workflows, and what each could do if nothing interrupted it
    workflows   a world that runs one of those
    breaks      faults put in on purpose, to show that the checks can fail

`make simulate ARGS="--seeds 100000"` runs many seeds, and `ARGS="--seeds 1 --first N --show"` prints the log of one.
"""
