"""What a model's tokens cost: as the user says, or for a hosted model as genai-prices' bundled data does."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import is_amount
from teambus_protocol.schema.results import NO_USAGE, Usage


class Bill(NamedTuple):
    """What a server says of one attempt, as far as that bears on its price."""

    usage: Usage = NO_USAGE
    written_to_cache: int = 0
    """Input tokens that some providers charge more for."""
    written_for_an_hour: int = 0
    """Those of them that cost more still."""
    service_tier: str | None = None
    speed: str | None = None


Tariff = Callable[[Bill], float]
"""Gives US dollars."""

# Nobody can run these themselves, so whatever serves one is a gateway to its maker.
_CLOSED_WEIGHTS = re.compile(r"(?:\w+/)?((?:gpt-\d|o\d\b|claude-|gemini-).*)")


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens. Cached input costs as much as any, unless `cached` is given."""

    input: float
    output: float
    cached: float | None = None

    def __post_init__(self) -> None:
        if not all(map(is_amount, (self.input, self.output, 0 if self.cached is None else self.cached))):
            raise InvalidInput(f"A price is US dollars for a million tokens, 0 or more, and {self!r} is not.")


def check_price(price: object) -> Price | None:
    if not isinstance(price, Price | None):
        raise InvalidInput(f"price= takes a Price(input, output), not {type(price).__name__}.")
    return price


def tariff_of(price: Price) -> Tariff:
    def cost(bill: Bill) -> float:
        usage = bill.usage
        cached = usage.cached_tokens * (price.input if price.cached is None else price.cached)
        fresh = (usage.input_tokens - usage.cached_tokens) * price.input
        return (fresh + cached + usage.output_tokens * price.output) / 1e6

    return cost


def hosted_tariff(model: str, url: str, provider: str | None = None) -> Tariff | None:
    """A model with open weights has a price only at a known host: on the user's own server it costs something else."""
    lookups: list[dict[str, Any]] = [{"model_ref": model, "provider_id": provider}] if provider else []
    if url.startswith("https:"):
        lookups.append({"model_ref": model, "provider_api_url": url})
    if closed := _CLOSED_WEIGHTS.fullmatch(model):
        lookups.append({"model_ref": closed[1]})
    return next(filter(None, map(_looked_up, lookups)), None)


def _looked_up(lookup: dict[str, Any]) -> Tariff | None:
    import genai_prices  # It takes half a second, so only a worker of a hosted model pays for it.

    def cost(bill: Bill) -> float:
        usage = bill.usage
        written = min(bill.written_to_cache, usage.input_tokens - usage.cached_tokens)
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=written,
            cache_write_1h_tokens=min(bill.written_for_an_hour, written),
        )
        context = {name: value for name in ("service_tier", "speed") if (value := getattr(bill, name))}
        return float(genai_prices.calc_price(tokens, **lookup, price_context=context).total_price)

    try:
        return cost if cost(Bill(Usage(1000, 1000))) else None  # The data has models that it gives no price for.
    except LookupError:
        return None
