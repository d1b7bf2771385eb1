"""A context so small that summaries take the place of history. `Turns` checks each request."""

from tests.simulator.feature import Feature


class Compaction(Feature):
    """Shrinks the context and pads the model's answers, so that a few turns fill it."""

    chance = 0.25
    events = ("summary",)

    def configure(self, setup):
        setup.for_all_agents(context_tokens=3_400, max_output_tokens=100)

    def answer_text(self, address, text):
        return text + " and so on" * 120

    def on_stored(self, entries, life):
        self.world.seen["summary"] += sum(entry.message.role == "summary" for entry in entries)
