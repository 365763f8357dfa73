"""What is kept on the bus: session logs, turn journals, content, the index and the registry."""
