"""What a model's tokens cost: from the config, or from the genai-prices library's own data."""

from datetime import UTC, datetime

from tarry.messages.config.agent import Price
from tarry.messages.prices import Rates, Tier

FREE = Price(input_usd=0, output_usd=0)


def look_up(provider: str, model: str, base_url: str) -> Rates | None:
    """Find a model's prices, or None if they are unknown.

    This uses no network, but its first call is slow, as it imports the library. A URL that the
    library does not know is taken for a proxy of `provider`.
    """
    from genai_prices import Usage as Counts
    from genai_prices import calc_price

    try:
        try:
            listed = calc_price(Counts(), model, provider_api_url=base_url).model
        except LookupError:
            listed = calc_price(Counts(), model, provider_id=provider).model
    except LookupError:
        return None
    now = datetime.now(UTC)
    variants = {}
    for variant in listed.price_variants or ():
        key = variant.when.get("service_tier"), variant.when.get("speed")
        is_known = any(key) and variant.when.keys() <= {"service_tier", "speed"}
        if is_known and (tiers := _tiers(listed.get_prices(now, variant.when))):
            variants[key] = tiers
    usual = _tiers(listed.get_prices(now))
    return Rates(usual, variants) if usual else None


def _tiers(listed: object) -> tuple[Tier, ...]:
    from genai_prices.types import TieredPrices

    kinds = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    rates = {kind: getattr(listed, f"{kind}_mtok", None) for kind in kinds}
    if rates["input"] is None or rates["output"] is None:
        return ()
    tiered = [rate for rate in rates.values() if isinstance(rate, TieredPrices)]

    def tier_from(start: int) -> Tier:
        usd = {}
        for kind, rate in rates.items():
            if isinstance(rate, TieredPrices):
                rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1]
            if rate is not None:
                usd[f"{kind}_usd"] = float(rate)
        long_write_usd = usd.pop("cache_write_1h_usd", None)
        return Tier(start, Price(**usd), long_write_usd)

    starts = sorted({0, *(tier.start for rate in tiered for tier in rate.tiers)})
    return tuple(map(tier_from, starts))
