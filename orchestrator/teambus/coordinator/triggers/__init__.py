"""Tasks that no client submits: those of schedules, of subscriptions, and of other tasks' calls.

Each has an id that follows from its cause: the tick, the message or the call. An id can be claimed once, and is never
freed. So any replica may submit such a task, as often as it is in doubt, and there is still exactly one.

- `submitting.py` stores such a task, and tells how far it has got.
- `schedules.py`, `subscriptions.py` and `../submit_for_call.py` each have one cause.
- `releases.py` brings the stored positions and consumers in line with a team's definition.
- `serving.py` runs the triggers that the definition has, and stops the others.
"""
