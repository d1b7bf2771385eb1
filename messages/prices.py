"""What a model's tokens cost."""

import attrs

from tarry.messages.config.agent import Price
from tarry.messages.history import Usage


@attrs.frozen
class Rates:
    """The prices of one model, which may rise with the size of a request."""

    # Each tier's price applies to requests with more input tokens than the tier's number.
    tiers: tuple[tuple[int, Price], ...]

    @classmethod
    def flat(cls, price: Price) -> "Rates":
        return cls(((0, price),))

    def usd(self, usage: Usage) -> float:
        price = self.tiers[0][1]
        for start, higher in self.tiers[1:]:
            if usage.input_tokens > start:
                price = higher
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        read_usd, write_usd = price.cache_read_usd, price.cache_write_usd
        return 1e-6 * (
            max(0, usage.input_tokens - read - written) * price.input_usd
            + read * (price.input_usd if read_usd is None else read_usd)
            + written * (price.input_usd if write_usd is None else write_usd)
            + usage.output_tokens * price.output_usd
        )
