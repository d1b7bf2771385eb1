"""Skills: old and new ones are listed and load, and nothing outside their folders can be read."""

import re

import trio

from tarry.testing import call
from tests.simulator.features.desk.base import AGENT, DeskPart

NEW_SKILL = re.compile(r"\n- new-\d+: A new skill\.")
_LOOK_SECONDS = 1.3  # A skill that is older than this has been seen.
_SECRET = "This is not for the model."
_INSTRUCTIONS = "Check the order's date first."
_POLICY = "Refunds take five days."
_OUT_OF_BOUNDS = ("../../secret.txt", "link.txt", "references/../../other.txt", ".env")


class Skills(DeskPart):
    """Has the model read a real folder, in good faith and in bad."""

    checks = ("skill",)
    events = ("skill loaded", "skill's file read", "read outside a skill refused", "new skill")

    def __init__(self, world):
        super().__init__(world)
        self._added_at = []

    def configure(self, setup):
        root = self.desk.new_folder()
        self._folder = root / "skills"
        folder = self._folder / "refunds"
        (folder / "references").mkdir(parents=True)
        front = "---\nname: refunds\ndescription: How to refund.\n---\n"
        (folder / "SKILL.md").write_text(front + _INSTRUCTIONS)
        (folder / "references" / "policy.md").write_text(_POLICY)
        for path in root / "secret.txt", self._folder / "other.txt", folder / ".env":
            path.write_text(_SECRET)
        (folder / "link.txt").symlink_to(root / "secret.txt")
        setup.agents[AGENT]["skills"] = str(self._folder)

    def steps(self):
        return {self.add_a_skill: 0.5}

    async def add_a_skill(self, life):
        folder = self._folder / f"new-{len(self._added_at)}"
        folder.mkdir()
        (folder / "SKILL.md").write_text("---\ndescription: A new skill.\n---\nDo it.")
        self._added_at.append(trio.current_time())

    def desk_calls(self, request, name):
        path = self.rng.choice(["references/policy.md"] * 2 + [*_OUT_OF_BOUNDS])
        read = call("read_skill_file", name="refunds", path=path)
        return [self.rng.choice([call("load_skill", name="refunds"), read, read])]

    def on_desk_request(self, request):
        if request.address.partition(":")[0] != AGENT:
            return
        is_listed = "refunds: How to refund." in request.system
        self.check("skill", is_listed, f"{request.address} is not told of its skill")
        now, listed = trio.current_time(), len(NEW_SKILL.findall(request.system))
        self.world.seen["new skill"] += bool(listed)
        if self.world.was_calm(now, now):
            due = sum(at + _LOOK_SECONDS < now for at in self._added_at)
            self.check("skill", listed >= due, f"{listed} of {due} new skills are listed")
        calls = {it.id: it for message in request.messages for it in message.calls}
        for message in request.messages:
            self.check("skill", _SECRET not in message.text, "a file outside a skill was read")
            if (made := calls.get(message.call_id)) and "skill" in made.name:
                self._check_result(made.arguments.get("path"), message)

    def _check_result(self, path, result):
        if any(word in result.text for word in ("did not run", "cancelled", "unknown")):
            return
        if path in _OUT_OF_BOUNDS:
            event, is_right = "read outside a skill refused", result.is_error
        elif path:
            event, is_right = "skill's file read", result.text == _POLICY
        else:
            has_both = result.text.startswith(_INSTRUCTIONS) and "policy.md" in result.text
            event, is_right = "skill loaded", has_both and "link.txt" not in result.text
        self.world.seen[event] += 1
        self.check("skill", is_right, f"a skill's tool gave {result.text!r} for {path}")
