"""Summaries and searches at the desk. `Managing` checks that neither shows what was taken away."""

from tarry.testing import call
from tests.simulator.features.desk.base import AGENT, DeskPart
from tests.simulator.features.desk.errands import Errands
from tests.simulator.features.desk.managing import Managing


class Recall(DeskPart):
    """Has the model search for every name, and in some runs pads its answers to fill the context.

    The desk's summaries quote every name that they are given.
    """

    needs = (Managing,)
    events = ("summary at the desk", "search finds something")

    def configure(self, setup):
        if self.rng.random() < 0.5:
            tokens = 3_400 + 900 * bool(self.world.get(Errands))
            setup.agents[AGENT].update(context_tokens=tokens, max_output_tokens=100)
            self.desk.padding = " and so on" * 120

    def desk_calls(self, request, name):
        return [call("search_history", query="m0")]

    def on_desk_request(self, request):
        self.world.seen["summary at the desk"] += request.messages[0].role == "summary"
        self.world.seen["search finds something"] += "seq=" in request.messages[-1].text
