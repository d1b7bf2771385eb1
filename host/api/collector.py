"""Letting Python's garbage collector run less often while a host is loaded, and while it is open.

Turns in flight hold thousands of short-lived objects. At its default threshold the collector takes
them for survivors, and walks the whole heap for them, which costs a fifth of a busy host's CPU.
"""

import gc

from tarry.api.overriding import Override

fewer_collections = Override(
    lambda: gc.get_threshold()[0],
    gc.set_threshold,
    value=20_000,
    defaults=(700, 2_000),  # The second is that of Python 3.13 and later.
).applied
