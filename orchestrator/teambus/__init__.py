"""Teams of language-model agents, a process each, on NATS."""
