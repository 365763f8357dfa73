"""The coordinator: a pure core (state, decide, tasks, outcomes, briefing) in a thin shell that does the I/O."""
