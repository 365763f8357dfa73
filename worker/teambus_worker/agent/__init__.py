"""What an agent does in a turn: the loop, the kinds of agent, typed output, and what a model is shown."""
