"""Commands that read the host's records. All but `spend` work with no host running."""

from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tarry.cli import FAILED, Add
from tarry.cli.receipts import say_trace
from tarry.client import Client, RefusedError
from tarry.config.file import find_data_dir, read_host_key, read_toml
from tarry.messages.errors import NotFoundError, StoreUnavailableError, TarryError
from tarry.messages.text import clean
from tarry.printing import cost, count, progress, say, say_answer, say_json, say_table

if TYPE_CHECKING:
    from tarry.store.database import Backend

_HOST_SECONDS = 10.0  # After this long, a receipt is read from the store instead.


def add_commands(add: Add) -> None:
    command = add("receipt", receipt)
    command.add_argument("address", nargs="?", help="needed only if several writes have the id")
    command.add_argument("id", help="the write's id, or the id that a sender gave its delivery")
    command = add("spend", spend)
    command.add_argument("--by", choices=["day", "agent", "address"], default="agent")
    command.add_argument("--since", metavar="DAY", help="the first UTC day, such as 2027-01-31")
    command.add_argument("--until", metavar="DAY", help="the last UTC day")
    command.add_argument("--limit", type=int, default=100, metavar="N", help="at most N rows")
    add("audit", audit)
    add("backup", backup).add_argument("path", type=Path, help="a new folder")


def open_backend(config_file: Path) -> "Backend":
    """The store, without the rest of the config and its secrets."""
    from tarry.api.opening import choose_backend
    from tarry.messages.config import Config, HostConfig

    store = read_host_key(config_file, "store")
    return choose_backend(Config(host=HostConfig(data_dir=find_data_dir(config_file), store=store)))


def receipt(args: Namespace) -> None:
    """Follow a write or a delivery to its model calls, approvals, cost and reply."""
    trace = _find_trace(args)
    if args.json:
        say_json(trace)
    else:
        say_trace(trace)


def _find_trace(args: Namespace) -> Any:
    """A running host is asked first, since only it knows why a turn waits."""
    client, write = Client(args.config), {"address": args.address, "id": args.id}
    try:
        return client.call("message.trace", seconds=_HOST_SECONDS, **write)
    except TarryError as error:
        code = error.answer.get("code") if isinstance(error, RefusedError) else None
        if code in ("forbidden", "conflict") or (code == "not_found" and not args.address):
            raise
    if code == "not_found":  # A host of the first release has only this command.
        return client.call("message.receipt", **write)
    try:
        return _read_trace(args)
    except (NotFoundError, StoreUnavailableError):
        if code != "store_unavailable" or not args.address:
            raise
    return client.call("message.receipt", **write)  # It knows the writes that are not stored yet.


def _read_trace(args: Namespace) -> dict[str, Any]:
    from tarry.api.traces import read_trace
    from tarry.messages.access import OWNER
    from tarry.store.store import Store

    tables = read_toml(args.config).get("webhooks")
    webhooks = list(tables) if isinstance(tables, dict) else []
    id, address = clean(args.id), args.address and clean(args.address)
    with closing(Store(open_backend(args.config), "receipt")) as store:
        found = store.read(lambda db: read_trace(db, id, webhooks, address, OWNER))
    if isinstance(found, TarryError):
        raise found
    return found


def spend(args: Namespace) -> None:
    """List what was spent each day: in all, by agent or by address."""
    which = {"by": args.by, "since": args.since, "until": args.until, "limit": args.limit}
    answer = Client(args.config).call("spend.list", **which)
    if args.json:
        say_json(answer)
        return
    keys = dict.fromkeys(["day", args.by])
    rows = [
        (*(row[key] for key in keys), f"{row['tokens']:,}", cost(row["usd"], row["unpricedTokens"]))
        for row in answer["spend"]
    ]
    say_table("Spend", [*(key.capitalize() for key in keys), "Tokens", "Cost"], rows)
    if not rows:
        say("Nothing was spent.")
    elif len(rows) == args.limit:
        say(f"These are the first {count(len(rows), 'row')}. For more, raise --limit.")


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
