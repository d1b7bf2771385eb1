"""Commands that read the store itself, whether or not a host is running."""

from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tarry.cli import FAILED, Add
from tarry.cli.messages import describe_entry
from tarry.client import Client
from tarry.config.file import find_data_dir, read_host_key
from tarry.messages.errors import NotFoundError, StoreUnavailableError, TarryError
from tarry.messages.text import clean
from tarry.printing import count, duration, progress, say, say_answer, say_json
from tarry.process.access import NoHostError

if TYPE_CHECKING:
    from tarry.store.database import Backend

_FATES = {
    "held": "It is in the host's memory only, and was not acknowledged.",
    "queued": "It is on disk, and waits to land.",
    "landed": "No model has read it yet.",
    "replaced": "Its sender replaced it before any model read it.",
    "retracted": "Its sender retracted it before any model read it.",
}


def add_commands(add: Add) -> None:
    command = add("receipt", receipt)
    command.add_argument("address")
    command.add_argument("id", help="the write's id")
    add("audit", audit)
    add("backup", backup).add_argument("path", type=Path, help="a new folder")


def open_backend(config_file: Path) -> "Backend":
    """The store, without the rest of the config and its secrets."""
    from tarry.api.opening import choose_backend
    from tarry.messages.config import Config, HostConfig

    store = read_host_key(config_file, "store")
    return choose_backend(Config(host=HostConfig(data_dir=find_data_dir(config_file), store=store)))


def receipt(args: Namespace) -> None:
    """Follow one write, from its acceptance to the reply."""
    problem: TarryError = NotFoundError(f"{args.address} has no write with the id {args.id!r}.")
    try:
        trace = _read_trace(args)
    except StoreUnavailableError as error:
        trace, problem = None, error
    try:  # Only the host knows of a write that has not reached the store.
        write = {"address": args.address, "id": args.id}
        trace = trace or Client(args.config).call("message.receipt", **write)
    except NoHostError:
        raise problem from None
    if args.json:
        say_json(trace)
    else:
        _say_trace(trace)


def _read_trace(args: Namespace) -> dict[str, Any] | None:
    from tarry.api.bodies import plain_entry
    from tarry.messages.codec import to_plain
    from tarry.store.store import Store
    from tarry.store.trace import trace_write

    with closing(Store(open_backend(args.config), "receipt")) as store:
        trace = store.read(lambda db: trace_write(db, clean(args.address), clean(args.id)))
    if trace is None:
        return None
    fields = to_plain(trace)
    steps = [plain_entry(step) for step in trace.steps]
    return {**fields.pop("receipt"), **fields, "write": plain_entry(trace.write), "steps": steps}


def _say_trace(trace: dict[str, Any]) -> None:
    say(f"Write {trace['id']} to {trace['agent']}: {trace['state']}.")
    if write := trace.get("write"):
        say(f"Accepted at {write['at']} from {write.get('source', 'api')}.")
        if write["seq"]:
            late = duration(write.get("lateSeconds", 0))
            say(f"Landed as entry {write['seq']}, after {late} in the queue.")
        say(describe_entry(write))
    for step in trace.get("steps", ()):
        say(describe_entry(step))
        if usage := step.get("usage"):
            tokens = usage.get("inputTokens", 0), usage.get("outputTokens", 0)
            say("        (model call: {:,} tokens in, {:,} out)".format(*tokens))
    if left_out := trace.get("stepsLeftOut"):
        say(f"And {count(left_out, 'more step')}. `tarry history` has them.")
    if "ending" in trace:
        say(f"Reply: {trace['reply']}" if trace["reply"] else f"No reply: {trace['ending']}.")
    else:
        say(_FATES.get(trace["state"], "The turn that read it has not ended."))
    if trace.get("delivery"):
        say(f"The reply is not delivered yet: {trace['delivery']}.")


def audit(args: Namespace) -> int:
    """Check that every write is accounted for, every history is valid and the store is sound."""
    import attrs

    from tarry.messages.codec import camel_case
    from tarry.store.audit import audit
    from tarry.store.folder import Folder

    with progress("Auditing") as report:
        found = audit(open_backend(args.config), Folder(find_data_dir(args.config)), report)
    if args.json:
        fields = attrs.asdict(found, recurse=False)
        say_json({"ok": found.ok, **{camel_case(key): fields[key] for key in fields}})
        return 0 if found.ok else FAILED
    states = "".join(f", {number:,} {state}" for state, number in sorted(found.writes.items()))
    say(f"{count(found.addresses, 'address')}, with {found.entries:,} entries in their histories.")
    say(f"{count(found.writes.total(), 'write')} in the store{states}.")
    if found.recovery_writes:
        say(f"{count(found.recovery_writes, 'write')} in the recovery file.")
    for problem in found.problems:
        say(f"PROBLEM: {problem}")
    say("All is sound." if found.ok else f"{count(found.problem_count, 'problem')} found.")
    return 0 if found.ok else FAILED


def backup(args: Namespace) -> None:
    """Copy the store and the recovery files to a new folder, while the host runs."""
    from tarry.store.backup import back_up
    from tarry.store.folder import Folder

    if read_host_key(args.config, "store"):
        raise TarryError("This host's store is PostgreSQL. Back it up with pg_dump.")
    with progress("Copying") as report:
        back_up(Folder(find_data_dir(args.config)), args.path, report)
    text = f"Backed up to {args.path}. To restore, stop the host and make a copy its data_dir."
    say_answer({"path": str(args.path.absolute())}, text, as_json=args.json)
