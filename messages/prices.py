"""What a model's tokens cost."""

from collections.abc import Mapping

import attrs

from tarry.messages.config.agent import Price
from tarry.messages.history import Usage


@attrs.frozen
class Tier:
    """The price of requests that have more input tokens than `start`."""

    start: int
    price: Price
    long_cache_write_usd: float | None = None


@attrs.frozen
class Rates:
    """The prices of one model, which may rise with the size of a request."""

    tiers: tuple[Tier, ...]
    # These hold instead for a call that was served with the key's service tier and speed.
    variants: Mapping[tuple[str | None, str | None], tuple[Tier, ...]] = attrs.Factory(dict)

    @classmethod
    def flat(cls, price: Price) -> "Rates":
        return cls((Tier(0, price),))

    def usd(self, usage: Usage) -> float:
        tier, *higher = (
            self.variants.get((usage.service_tier, usage.speed))
            or self.variants.get((None, usage.speed))
            or self.tiers
        )
        for each in higher:
            if usage.input_tokens > each.start:
                tier = each
        price, read, written = tier.price, usage.cache_read_tokens, usage.cache_write_tokens
        read_usd = price.input_usd if price.cache_read_usd is None else price.cache_read_usd
        write_usd = price.input_usd if price.cache_write_usd is None else price.cache_write_usd
        surcharge_usd = (tier.long_cache_write_usd or write_usd) - write_usd
        return 1e-6 * (
            max(0, usage.input_tokens - read - written) * price.input_usd
            + read * read_usd
            + written * write_usd
            + usage.long_cache_write_tokens * surcharge_usd
            + usage.output_tokens * price.output_usd
        )
