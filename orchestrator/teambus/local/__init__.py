"""Running a team on this machine: its processes, and a private bus."""
