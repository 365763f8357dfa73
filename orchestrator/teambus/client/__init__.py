"""Talking to a running team, with none of its code."""
