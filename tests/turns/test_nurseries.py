"""An error that meets a cancellation still reaches its handler."""

import trio

from tarry.actors.runtime.nurseries import until


async def test_an_error_at_the_moment_of_a_stop_is_handled_and_the_stop_goes_on():
    handled = []
    with trio.CancelScope() as stop:
        try:
            async with until(trio.sleep_forever):
                stop.cancel()
                raise ConnectionError
        except ConnectionError:
            handled.append(True)
        await trio.sleep_forever()
    assert handled and stop.cancelled_caught
