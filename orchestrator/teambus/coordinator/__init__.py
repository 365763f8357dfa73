"""The shell round the core: load a session, decide, append to its log, and send what follows."""
