"""Taking turns from the bus: claiming, leasing, isolating and reporting."""
