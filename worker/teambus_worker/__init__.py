"""One agent's process. Internal: the public API is `teambus`."""
