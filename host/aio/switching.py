"""Having Python's threads take shorter turns while a host shares a process with asyncio.

A thread that wants the GIL waits for the switch interval, and the caller's loop may have to do so
twice in one round. At Python's default of 5 ms, a busy host would stall that loop for 10 ms.
"""

import sys

from tarry.api.overriding import Override

quicker_thread_switches = Override(
    lambda: round(sys.getswitchinterval() * 1e6),
    lambda microseconds: sys.setswitchinterval(microseconds / 1e6),
    value=1_000,
    defaults=(5_000,),
).applied
