"""An export agrees with the history and its marks. An import is there whole, or not at all."""

import json
import re

import tarry
from tests.simulator import adapter
from tests.simulator.features.desk.base import NAME, DeskPart, names_in
from tests.simulator.features.desk.managing import Managing

_SECTION = re.compile(r"^## (\d+)\. (\w+)(.*)\n((?:(?!## ).*\n)*)", re.MULTILINE)


def _names_of(message):
    """The names in an OpenAI-style message."""
    return set(NAME.findall(json.dumps([message.get("content"), message.get("tool_calls")])))


def _is_imported(message):
    """Whether an import keeps the text of an export's message."""
    is_stale = "mayQuoteHidden" in message and message["content"].startswith("Entries that match")
    is_taken = "hidden" in message or "beforeReset" in message
    return not (is_stale or is_taken or message.get("kind") == "summary")


def _read_json(messages):
    """Each entry's seq, role and names, and whether it is hidden, and before a reset."""
    rows = []
    for message in messages:
        role, marks = message.get("kind", message["role"]), ("hidden", "beforeReset")
        rows.append((message["seq"], role, _names_of(message), *(it in message for it in marks)))
    return rows


def _read_markdown(markdown):
    """The same rows as `_read_json` gives."""
    return [
        (int(seq), role, set(NAME.findall(text)), "**hidden**" in facts, "reset" in facts)
        for seq, role, facts, text in _SECTION.findall(markdown)
    ]


class Transfer(DeskPart):
    """Exports, and imports both exports and the messages of another system.

    `Desk` checks that the model can take what was imported, and the audit that the store can.
    """

    needs = (Managing,)
    checks = ("export", "import")
    events = ("import", "export with hidden entries", "import of an export", "import in doubt")

    def __init__(self, world):
        super().__init__(world)
        self._imports = {}  # The names of each message, by the address that may have them.
        self._foreign = set()  # These are the names of calls that another system has made.

    def steps(self):
        return {self.export: 1.5, self.import_from_elsewhere: 0.8}

    # Exporting.

    async def export(self, life):
        desk = self.desk
        async with desk.operating(life) as address:
            if not life.host.status().store_available:
                return  # What the store shows may not last.
            before = desk.history(address)
            messages = (await life.host.export(address)).messages
            markdown = (await life.host.export(address, "markdown")).markdown if life.host else ""
            if not life.host or desk.is_doomed(address):
                return
            self._check_export(address, "JSON", _read_json(messages), before)
            self._check_export(address, "Markdown", _read_markdown(markdown), before)
        if kept := list(filter(_is_imported, messages)):
            self.world.saw("import of an export")
            await self._import(life, messages, kept)

    def _check_export(self, address, format, exported, before):
        """The history may grow meanwhile, and lose writes that the model has not read."""
        managing, after = self.world.get(Managing), self.desk.history(address)
        entries = {entry.seq: entry for entry in (*before, *after)}
        seqs, wrong = [row[0] for row in exported], f"the {format} of {address} has a wrong"
        is_whole = seqs == sorted(set(seqs)) and all(it.seq in seqs for it in before if it in after)
        self.check("export", is_whole, f"{wrong} list of entries")
        reset = adapter.reset_mark(self.desk.db, address)
        for seq, role, names, is_hidden, is_before_reset in exported:
            entry = entries.get(seq)
            is_same = entry and (role, names) == (entry.role, names_in(entry.message))
            self.check("export", is_same, f"{wrong} entry {seq}")
            if is_same and managing.is_exact(address):
                self.world.seen["export with hidden entries"] += is_hidden
                # A reset puts the marks away, and a summary before a turn's first step has none.
                is_unmarked = seq <= reset or role == "summary"
                is_marked = is_unmarked or is_hidden == managing.is_hidden(address, entry)
                is_right = is_marked and is_before_reset == (seq <= reset)
                self.check("export", is_right, f"{wrong} mark on {seq}")

    # Importing.

    async def import_from_elsewhere(self, life):
        question, name, answer, last = (self.desk.new_name("elsewhere") for _ in range(4))
        function = {"name": "echo", "arguments": json.dumps({"name": name})}
        messages = [
            {"role": "user", "content": question},
            {"role": "assistant", "tool_calls": [{"id": "1", "function": function}]},
            {"role": "tool", "tool_call_id": "1", "content": name},
            {"role": "assistant", "content": answer},
            {"role": "user", "content": last},
        ][self.rng.choice([0, 0, 1]) : self.rng.choice([3, 4, 5])]
        self._foreign.add(name)
        await self._import(life, messages, messages)

    async def _import(self, life, messages, kept):
        desk, to = self.desk, self.desk.new_address()
        self._imports[to] = [names for names in map(_names_of, kept) if names]
        try:
            with desk.command(life, "import", to, lambda: self.world.saw("import in doubt")):
                await life.host.import_history(to, messages)
        except tarry.ConflictError:
            self.check("import", False, f"{to} was new, and is said to have a history")
            raise
        desk.stored.add(to)
        self._check_imported(to)
        if self.rng.random() < 0.5:
            desk.addresses.append(to)

    def _check_imported(self, address):
        history, wanted = self.desk.history(address), self._imports[address]
        found = [names for entry in history if (names := names_in(entry.message))]
        if address in self.desk.addresses:  # It has gone on since.
            found = found[: len(wanted)]
        is_absent = not history and address not in self.desk.stored
        self.check("import", found == wanted or is_absent, f"{address} has {found}, not {wanted}")

    def on_desk_request(self, request):
        is_left_alone = request.address in self._imports and self.desk.changes[request.address] == 1
        self.check("import", not is_left_alone, f"an import started a turn at {request.address}")

    def on_tool(self, tool, name):
        self.check("import", name not in self._foreign, f"the imported call {name} ran")

    def judge(self):
        for address in self._imports:
            if not self.desk.is_doomed(address):
                self._check_imported(address)
