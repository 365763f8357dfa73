"""The job of real size: five agents with long instructions and eight tools each, large results and long answers.

Triage sends a question to one of four desks. The desk calls one tool and answers, and then triage answers.
"""

import json
import random
import re
import zlib
from typing import Literal

from benchmarks.speed.job import Failed

TRIAGE = "triage"
DESKS = {
    "orders": "Tracks orders and changes them",
    "billing": "Explains invoices and payments",
    "returns": "Arranges returns and refunds",
    "repairs": "Books repairs under warranty",
}
CONVERSATION = 10
"""Tasks in a session."""
INSTRUCTION_CHARS = 1500
RESULT_CHARS = 8192
ANSWER_CHUNKS = 100
SUMMARY_WORDS = 500
"""The most that teambus asks for."""
FACT = "My parcels go to locker 4417."

QUESTION = re.compile(r"I have a question for the (\w+) desk about order (\d+)\.")
IDENTITY = re.compile(r"You are the (\w+) agent of a shop\.")

_GUIDANCE = (
    "Read the whole conversation before you reply, and never ask for what the customer has already told you. "
    "Use a tool for every fact about an order, and say so when it finds nothing. "
    'Write short, plain sentences, and give dates in full, as in "3 March".\n'
)
_PROSE = (
    "I have been through the record from the day of purchase, and nothing more is needed from you for now. "
    "We will write again as soon as anything changes."
)


def _scans() -> str:
    """Varied, so that it compresses no better than real records do."""
    chance, events = random.Random(0), ("packed", "loaded", "sorted", "held at customs", "relabelled", "weighed")
    return "\n".join(
        json.dumps(
            {
                "scan": f"{chance.getrandbits(48):012x}",
                "event": chance.choice(events),
                "depot": chance.randrange(1000),
                "grams": chance.randrange(100, 20_000),
            }
        )
        for _ in range(2000)
    )


_SCANS = _scans()
_WORDS = _PROSE.split() * ANSWER_CHUNKS


def instructions(agent: str) -> str:
    return (f"You are the {agent} agent of a shop. " + _GUIDANCE * 10)[: INSTRUCTION_CHARS - 1] + "."


def question(order_id: int) -> str:
    """Consecutive orders go to the desks in turn."""
    return f"I have a question for the {list(DESKS)[order_id % len(DESKS)]} desk about order {order_id}."


def finding(order_id: int) -> str:
    """The model server never works this out, so a right answer has been through the tool."""
    return f"Order {order_id} has reference {zlib.crc32(str(order_id).encode())}."


def answer(agent: str, found: str) -> str:
    """A word for each chunk. It names the agent, so that a desk's answer cannot pass for triage's."""
    return " ".join([*f"This is {agent}. {found}".split(), *_WORDS[:ANSWER_CHUNKS]][:ANSWER_CHUNKS])


def summary(request: str) -> str:
    """It has the fact only if its request did, and never begins as an earlier one."""
    opening = f"Summary {zlib.crc32(request.encode())}. {FACT if FACT in request else ''}"
    return " ".join([*opening.split(), *_WORDS[:SUMMARY_WORDS]][:SUMMARY_WORDS])


def check(order_id: int, given: str) -> None:
    if given != (wanted := answer(TRIAGE, finding(order_id))):
        raise Failed(f"The answer was {given!r}, and should be {wanted!r}.")


async def order_record(order_id: int) -> str:
    """Fetch everything that is known of an order, with each scan of its parcels.

    Args:
        order_id: The number on the customer's confirmation.
    """
    end = f"\n{finding(order_id)}"  # Last, so that a system which cuts the result short cannot answer.
    start = zlib.crc32(end.encode()) % (len(_SCANS) - RESULT_CHARS)
    return _SCANS[start : start + RESULT_CHARS - len(end)] + end


async def find_customer(email: str, postcode: str = "") -> str:
    """Find a customer's account and recent orders.

    Args:
        email: The address that the customer signed up with.
        postcode: Narrows the search when several accounts match.
    """
    raise NotImplementedError


async def search_help(query: str, limit: int = 5) -> str:
    """Search the shop's help pages and policies.

    Args:
        query: A few words on what the customer wants to know.
        limit: The most pages to return.
    """
    raise NotImplementedError


async def check_stock(products: list[str], country: str) -> str:
    """Say how many of each product can be sent at once.

    Args:
        products: Catalogue numbers.
        country: The two-letter code of the destination.
    """
    raise NotImplementedError


async def change_address(order_id: int, street: str, city: str, postcode: str) -> str:
    """Send an order that has not left yet to another address.

    Args:
        order_id: The order to redirect.
        street: The street and the number of the house.
        city: The town or city.
        postcode: As the post office writes it.
    """
    raise NotImplementedError


async def issue_credit(order_id: int, amount: float, reason: str) -> str:
    """Credit the customer's account for a fault of the shop's.

    Args:
        order_id: The order that went wrong.
        amount: In the currency of the order.
        reason: One sentence, which the customer will see.
    """
    raise NotImplementedError


async def open_ticket(summary: str, priority: Literal["low", "normal", "urgent"] = "normal") -> str:
    """Ask a person to deal with what no tool can.

    Args:
        summary: What has happened, and what was already tried.
        priority: How soon somebody must look at it.
    """
    raise NotImplementedError


async def send_email(subject: str, body: str, attach_invoice: bool = False) -> str:
    """Write to the customer of this conversation.

    Args:
        subject: At most one line.
        body: Plain text.
        attach_invoice: Whether to add the latest invoice.
    """
    raise NotImplementedError


TOOLS = (order_record, find_customer, search_help, check_stock, change_address, issue_credit, open_ticket, send_email)
"""Every agent is offered all of them, and only the first is called."""
