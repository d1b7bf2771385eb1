"""What a model's tokens cost: from the config, or from the genai-prices library's own data."""

from tarry.messages.config.agent import Price
from tarry.messages.prices import Rates

FREE = Price(input_usd=0, output_usd=0)


def look_up(provider: str, model: str, base_url: str) -> Rates | None:
    """Find a model's prices, or None if they are unknown.

    This uses no network, but its first call is slow, as it imports the library. A URL that the
    library does not know is taken for a proxy of `provider`.
    """
    from genai_prices import Usage as Counts
    from genai_prices import calc_price
    from genai_prices.types import TieredPrices

    try:
        try:
            listed = calc_price(Counts(), model, provider_api_url=base_url).model_price
        except LookupError:
            listed = calc_price(Counts(), model, provider_id=provider).model_price
    except LookupError:
        return None
    kinds = ("input", "output", "cache_read", "cache_write")
    rates = {kind: rate for kind in kinds if (rate := getattr(listed, f"{kind}_mtok")) is not None}
    if "input" not in rates or "output" not in rates:
        return None
    tiered = [rate for rate in rates.values() if isinstance(rate, TieredPrices)]

    def price_from(start: int) -> Price:
        """Give the price in the tier that begins at `start` input tokens."""
        usd = {}
        for kind, rate in rates.items():
            if isinstance(rate, TieredPrices):
                rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1]
            usd[f"{kind}_usd"] = float(rate)
        return Price(**usd)

    starts = sorted({0, *(tier.start for rate in tiered for tier in rate.tiers)})
    return Rates(tuple((start, price_from(start)) for start in starts))
