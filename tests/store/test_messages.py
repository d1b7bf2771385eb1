import subprocess
import sys

import pytest

from tarry.messages.config.agent import Price
from tarry.messages.history import Usage
from tarry.messages.prices import Rates


@pytest.mark.parametrize(("cache_usd", "expected"), [(None, 6), (0, 0), (1, 2)])
def test_cached_tokens_cost_as_much_as_input_only_if_they_have_no_price(cache_usd, expected):
    price = Price(input_usd=3, output_usd=15, cache_read_usd=cache_usd, cache_write_usd=cache_usd)
    usage = Usage(input_tokens=2_000_000, cache_read_tokens=1_000_000, cache_write_tokens=1_000_000)
    assert Rates.flat(price).usd(usage) == pytest.approx(expected)


def test_orjson_loads_only_when_it_is_used():
    program = (
        "import sys, tarry.cli, tarry.client; from tarry.messages import json; "
        "print('orjson' in sys.modules, json.dumps([1]))"
    )
    assert subprocess.check_output([sys.executable, "-Pc", program]) == b"False b'[1]'\n"
