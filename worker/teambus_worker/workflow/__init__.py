"""Workflows: a leader that is the user's code, run again from its start at every turn."""
