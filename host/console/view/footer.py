"""The bottom of the screen: the keys, the line being typed, and questions and refusals."""

from rich.cells import cell_len
from rich.text import Text

from tarry.console.state import Prompt, Question, Refusal, State
from tarry.console.view import parts
from tarry.console.view.details import Section, approval_line
from tarry.console.view.parts import keys, plain

# Each row has a key, what it does, and the command that does the same.
HELP = (
    ("↑ ↓", "Select an address (also k and j)", ""),
    ("/", "Go to any address by name", "tarry history ADDRESS"),
    ("f", "Find addresses, sleeping ones too", "tarry list PREFIX"),
    ("PgUp PgDn", "Scroll", ""),
    ("enter", "Send a message", "tarry send ADDRESS TEXT"),
    ("c", "Cancel the turn", "tarry cancel ADDRESS"),
    ("p", "Quiesce: pause turns, keep accepting", "tarry quiesce"),
    ("x", "Abandon: quiesce, cancel live turns", "tarry quiesce --abandon"),
    ("r", "Resume", "tarry resume"),
    ("R", "Resume, even if an agent cannot run", "tarry resume --force"),
    ("a", "Approve the marked call", "tarry approve ID"),
    ("d", "Deny the marked call", "tarry deny ID"),
    ("tab", "Go to the next approval", ""),
    ("P", "Pause or unpause the address", "tarry pause ADDRESS"),
    ("s", "Say something in the agent's place", "tarry say ADDRESS TEXT"),
    ("u U", "Undo or redo a turn", "tarry undo ADDRESS"),
    ("h", "Hide entries from the model", "tarry hide ADDRESS FIRST"),
    ("z", "Reset: start the address afresh", "tarry reset ADDRESS"),
    ("F", "Fork to another address", "tarry fork ADDRESS TO"),
    ("C M", "Set the address's context or model", "tarry settings ADDRESS"),
    ("e I", "Export to a file, or import from one", "tarry export ADDRESS"),
    ("E", "Erase the address for good", "tarry erase ADDRESS"),
    ("i", "Alerts, servers, spend and actors", "tarry status"),
    ("l", "What this process has logged", ""),
    ("esc", "Go back", ""),
    ("q", "Quit (also Ctrl-C)", ""),
)
_KEY_OF_COMMAND = {command: key for key, _, command in HELP}


def help_lines() -> list[Text]:
    return [
        Text.assemble((f"{key:>9}  ", "bold cyan"), f"{meaning:39}", (command, "dim"))
        for key, meaning, command in HELP
    ]


def dialog(shown: Question | Refusal, width: int) -> Section:
    lines = [Text(line) for line in parts.wrap(shown.text, width)]
    if isinstance(shown, Question):
        return Section(plain(shown.title), lines, "yellow")
    if shown.commands:
        lines.append(Text("Ways out, as keys or as commands:", "bold"))
    for command in shown.commands:
        key = _KEY_OF_COMMAND.get(command, " ")
        lines.append(Text.assemble((f"  {key}  ", "bold cyan"), plain(command)))
    return Section("Refused", lines, "red")


def _typing(prompt: Prompt, width: int) -> Text:
    label = parts.fit(plain(prompt.label), min(cell_len(prompt.label), width // 2))
    before = parts.tail(plain(prompt.before[-width:]), width - cell_len(label) - 8)
    after = plain(prompt.after[:width]) + " "
    return Text.assemble((f" {label} › ", "bold blue"), before, (after[0], "reverse"), after[1:])


def _hints(state: State, width: int) -> Text:
    if isinstance(state.dialog, Prompt):
        return keys(("enter", "go ahead"), ("esc", "never mind"))
    if isinstance(state.dialog, Question):
        return keys(("y", "yes"), ("n", "no"), ("↑↓", "scroll"))
    if state.refusal or state.page != "main":
        return keys(("esc", "back"), ("↑↓", "scroll"), ("q", "quit"))
    quiesced = state.status and state.status.host_mode.quiesced
    hints = [
        ("↑↓", "select"),
        ("enter", "send"),
        ("r", "resume") if quiesced else ("p", "quiesce"),
        ("c", "cancel"),
        ("i", "details"),
        ("x", "abandon"),
        ("/", "go to"),
        *([("l", "log")] if state.log else []),
    ]
    last = ("?", "keys"), ("q", "quit")
    while hints and keys(*hints, *last).cell_len >= width:
        hints.pop()
    return keys(*hints, *last)


def footer(state: State, width: int) -> list[Text]:
    lines = []
    if isinstance(state.dialog, Prompt):
        lines.append(_typing(state.dialog, width))
    elif state.note:
        lines.append(Text(f" {plain(state.note)}", "bold"))
    if state.approval and not state.dialog:
        hints = [("a", "approve"), ("d", "deny")]
        if more := len(state.approvals) - 1:
            hints.append(("tab", f"+{more}"))
        asking = Text.assemble(
            " ", (" APPROVAL ", "bold reverse yellow"), " ", approval_line(state)
        )
        lines.append(parts.spread(asking, keys(*hints), width - 1))
    return [*lines, Text.assemble(" ", _hints(state, width))]
