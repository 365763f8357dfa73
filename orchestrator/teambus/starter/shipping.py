"""An agent that is served by itself, to any team on the bus: `teambus worker shipping.py`."""

import math
import re

from teambus import FunctionAgent

# Euros for the first kilogram, euros for each further one, and working days.
RATES = {
    "Australia": (24.00, 9.00, 12),
    "Canada": (18.00, 6.00, 8),
    "France": (7.50, 1.50, 3),
    "Germany": (4.50, 1.00, 2),
    "Japan": (22.00, 8.00, 9),
    "Spain": (8.50, 2.00, 4),
}


def quote(message: str) -> str:
    country = next((name for name in RATES if name.lower() in message.lower()), None)
    if country is None:
        return f"We ship to {', '.join(RATES)}. Which country is it for?"
    weight = re.search(r"(\d{1,4}(?:\.\d+)?)\s*(?:kg|kilo)", message, re.IGNORECASE)
    kilograms = max(math.ceil(float(weight[1])), 1) if weight else 1
    first, further, days = RATES[country]
    price = first + further * (kilograms - 1)
    return f"Up to {kilograms} kg to {country} costs €{price:.2f} and takes {days} working days."


shipping = FunctionAgent(
    "shipping", quote, role="Quotes the cost and time of shipping a parcel to a country", idempotent=True
)
