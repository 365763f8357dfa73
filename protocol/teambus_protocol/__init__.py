"""What crosses the bus, and how. Internal: the public API is `teambus`."""
