"""The job that every system does: triage, a worker, one tool, triage again, an answer."""

import os
import zlib

TEAM = "support"
MODEL = "bench"
MODEL_CALLS = 4
URL_VARIABLE = "BENCH_MODEL_URL"

# For the two measures that depart from the defaults.
SHORT_DEADLINE = 15
BLOCKING_SECONDS = 0.1
BLOCKING_CONCURRENCY = 4

TRIAGE = "Send each request to the right colleague, then give the customer the answer."
ORDERS = "Look the order up, then hand back to triage."
ORDERS_ROLE = "Tracks orders"
BILLING = "Answer questions about invoices, then hand back to triage."
BILLING_ROLE = "Explains invoices"


class Failed(Exception):
    """The job was not done, or not as described, so there is no figure."""


def model_url() -> str:
    """There is no default, so that no system can fall back on a cloud service."""
    return os.environ[URL_VARIABLE]


def question(order_id: int) -> str:
    return f"Where is order {order_id}?"


def whereabouts(order_id: int) -> str:
    """The model server never works this out, so a right answer has been through the tool."""
    return f"Order {order_id} is in depot {zlib.crc32(str(order_id).encode())}."


async def order_status(order_id: int) -> str:
    """Look up where an order is."""
    return whereabouts(order_id)


def answer(finding: str) -> str:
    return f"Thank you for waiting. {finding}"


def check(order_id: int, given: str) -> None:
    if given != (wanted := answer(whereabouts(order_id))):
        raise Failed(f"The answer was {given!r}, and should be {wanted!r}.")
