"""Ready-made sets of tools."""
