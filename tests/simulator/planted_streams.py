"""Bugs to plant in streams."""

from tarry.api.streams import START, Streams, TurnStream
from tests.simulator.features import streams
from tests.simulator.planted import caught_by


@caught_by("stream", streams.Streams)
def start_every_stream_from_the_beginning(patch):
    patch(
        Streams, "follow", lambda self, address, id, position: TurnStream(self, address, id, START)
    )
