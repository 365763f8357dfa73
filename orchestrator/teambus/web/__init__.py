"""`teambus web`: the page, the OpenAI-compatible API, health and metrics."""
