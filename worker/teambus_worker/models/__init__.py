"""Models that agents think with."""
