"""Running a team from a script or a command."""
