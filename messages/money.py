"""Amounts of money, as people read them."""

import math


def dollars(usd: float) -> str:
    """An amount under a dollar has three significant digits, so that it never shows as $0.00."""
    if not 0 < usd < 1:
        return f"${usd:.2f}"
    whole, _, cents = f"{usd:.{2 - math.floor(math.log10(usd))}f}".partition(".")
    return f"${whole}.{cents.rstrip('0'):0<2}"
