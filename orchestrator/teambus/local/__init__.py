"""Processes on this machine: a private bus, and children that serve jobs."""
