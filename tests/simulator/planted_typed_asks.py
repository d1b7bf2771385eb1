"""Bugs to plant in typed asks."""

from tarry.actors.agent.turn import TurnRunner
from tests.simulator.features.typed_asks import TypedAsks
from tests.simulator.planted import caught_by


@caught_by("typed", TypedAsks)
def take_a_wrong_answer_for_silence(patch):
    async def end_in_silence(self, answer, schema, also):
        return await self._end(answer, "silent", also)

    patch(TurnRunner, "_check_output", end_in_silence)
