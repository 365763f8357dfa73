"""A help desk of four agents, each in a process of its own. It needs no language model and no key.

teambus run helpdesk.py --serve shipping.py "Where is my order 1042?"

To put a language model in charge of the same tools, see `assistant.py`.
"""

import contextlib
import re
import sqlite3
from pathlib import Path

from teambus import Agent, FunctionAgent, Knowledge, RemoteAgent, SemanticRouter, SwarmCenterTeam

HERE = Path(__file__).parent
policy_files = Knowledge([HERE / "policies"])


def order_status(order_id: int) -> str:
    """Look up an order by its number."""
    with contextlib.closing(sqlite3.connect(":memory:")) as shop:  # A real shop would open its own database here.
        shop.executescript((HERE / "orders.sql").read_text())
        order = shop.execute("SELECT item, status, note FROM orders WHERE id = ?", [str(order_id)]).fetchone()
    return "Order {} ({}) is {}: {}.".format(order_id, *order) if order else f"There is no order {order_id}."


def track_orders(message: str) -> str:
    numbers = re.findall(r"\d{3,12}", message)
    return " ".join(order_status(int(number)) for number in numbers) or "What is the number of your order?"


def quote_policy(message: str) -> str:
    found = policy_files.search(message, limit=1)
    return f"{found[0].text}\n(From {Path(found[0].source).name})" if found else "Our policies do not cover that."


team = SwarmCenterTeam(
    name="helpdesk",
    triage=Agent("triage", model=SemanticRouter()),
    agents=[
        FunctionAgent(
            "orders",
            track_orders,
            role="Finds the status of an order or a package, and where it is, by its number",
            idempotent=True,
        ),
        FunctionAgent(
            "policies",
            quote_policy,
            role="Explains returns, refunds, the warranty on broken items, payment methods and privacy",
            idempotent=True,
        ),
        RemoteAgent("shipping"),  # Served by shipping.py, which could run on any host.
    ],
)
