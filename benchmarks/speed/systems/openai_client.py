"""The model client that all the peers are built on."""

from typing import Any

from openai import AsyncOpenAI, DefaultAioHttpClient

from benchmarks.speed import job


def connection() -> dict[str, Any]:
    """The aiohttp transport is the one that its makers advise under load, and it costs the peers less CPU."""
    return {"base_url": job.model_url(), "api_key": "unused", "http_client": DefaultAioHttpClient()}


def client() -> AsyncOpenAI:
    return AsyncOpenAI(**connection())
