"""The job as written for each framework. A peer's module runs in that peer's own environment."""
