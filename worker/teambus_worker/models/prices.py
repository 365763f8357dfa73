"""What a model's tokens cost: as the user says, or for a hosted model as genai-prices' bundled data does."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import is_amount
from teambus_protocol.schema.results import Usage

Tariff = Callable[[Usage, int], float]
"""Gives US dollars for a call's usage, and the number of its input tokens that were written to the server's cache."""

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
    def cost(usage: Usage, _written_to_cache: int) -> float:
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

    def cost(usage: Usage, written_to_cache: int) -> float:
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=min(written_to_cache, usage.input_tokens - usage.cached_tokens),
        )
        return float(genai_prices.calc_price(tokens, **lookup).total_price)

    try:
        return cost if cost(Usage(1000, 1000), 0) else None  # The data has models that it gives no price for.
    except LookupError:
        return None
