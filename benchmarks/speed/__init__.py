"""The speed of teambus, beside four other frameworks and against its own targets."""
