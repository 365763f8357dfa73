"""Deciding when a task may start, so that those which have started finish first, and users take turns.

A task counts in the *lane* of its first agent until it ends. Each lane has a limit, and lines of tasks that wait for
room. An agent that is far slower than the first gets a lane of its own. Tasks then wait at its door, with their
deadlines stopped, and leave the first lane to those that do not need it.

All of this is only a guide, and each coordinator has a copy in memory. What is durable is in the store: a held task is
marked so in its log, and has a ticket. Coordinators tell each other their news, so that their copies agree.

Read in this order:
    news        what a decision tells of the team's load
    line        whose turn it is
    lane        whether one lane has room
    lanes       which lane a task counts in
    capacity    a lane's limit, from the `step_times`
    tickets     the lines as they are stored, and the news of other coordinators
    pressure    what only the workers and the store can tell
"""
