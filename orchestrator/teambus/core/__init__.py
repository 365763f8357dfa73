"""The rules of a session. There is no I/O, clock or randomness here: time is an input.

Invariants:
- A session's state is a fold of its log, and of nothing else.
- A session takes tasks only from its owner, who is the user of its first.
- At most one task runs. Its thread 0 is the conversation with the user, and every other thread has a parent.
- With no task running, the next one starts, unless the team has no room. It is then held, and has no deadline yet.
- A thread has an open turn, or has calls that are pending, or is ready for a turn. Never two of these, unless it is a
  workflow's, whose branches go on apart. A thread that is stopped gets turns only to clean up.
- After a decision, a ready thread is left without a turn only while its siblings hold all the model calls left,
  while its task is halted for a message, or while its agent has no room.
- A message leaves the queue in the change that starts its task, ends it, or has it join the running one.
- A turn's number is never used twice, and a report of a turn that is not open changes nothing.
- A call ends once. A wait does so by a command, by its time, or with its task.
- A call whose code has begun to run keeps its record through every later turn and retry, until it has a result.
- Every call in the history has its result.
- No rule asks which kind of team it has. It asks the `Kind` what to do.

Read in this order:
    state       what a session is
    fold        how each change alters it, and in fold_thread the life of a call
    decide      the entry point: a state and an input give changes
    outcomes    what follows each way in which a turn can end
    schedule    starting tasks, and giving threads their turns
    holding     waiting for an agent to have room
    intake      checking a message before it starts or joins a task
    steering    letting a message join the running task
    turns       how a turn ends, or is stopped
    endings     how threads and tasks end
    clean_up    what workflows may still do before that
    signals     values that are sent to a workflow
    calls       waiting for a person or a time, and closing calls that will never end
    departures  work for an agent that has left its team
    retry       going on from a failed task
    policy      what may come in and go out
    kinds/      what differs between the kinds of team

`briefing` writes a turn, `history` and `conversations` bound what it names, and `archive` keeps the rest within reach.
`budget` counts limits, `warnings` notes what went wrong, and `decision` is the notepad.
"""
