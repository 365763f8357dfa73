"""NATS: the connection, the names of subjects, streams, leased queues and presence."""
