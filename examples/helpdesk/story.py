"""One customer's conversation, from the first question to its erasure. It needs no key."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

HERE = Path(__file__).parent
TARRY = [sys.executable, "-m", "tarry"]
SECRETS = {name: secrets.token_hex(24) for name in ("SHOP_TOKEN", "ADA_TOKEN")}
CUSTOMER = "support:ann"
STREET = "12 Larch Lane"
# The offline model cannot reason, so this text tells it which tools to call. With a real model,
# the customer just asks "Where is order 7?"
TASK = {"agent": "orders", "task": '/tool find_order {"number": 7}'}
QUESTION = f"/tool delegate {json.dumps(TASK)}"


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        if time.monotonic() > deadline:
            sys.exit("The story is stuck.")
        time.sleep(0.05)
    return found


def tarry(folder, token, *arguments):
    """Without a token, the command uses the owner's, from the data folder."""
    environment = os.environ | {"TARRY_TOKEN": token}
    output = subprocess.check_output([*TARRY, *arguments], cwd=folder, env=environment, text=True)
    return output.strip()


@contextmanager
def running_host(folder):
    """Runs the config as it is, but on a free port."""
    shutil.copy(HERE / "helpdesk_tools.py", folder)
    (folder / "tarry.toml").write_text((HERE / "tarry.toml").read_text().replace(":8765", ":0"))
    with (folder / "host.log").open("a") as log:
        environment = os.environ | SECRETS
        host = subprocess.Popen([*TARRY, "run"], cwd=folder, env=environment, stderr=log)
    try:
        wait_for(lambda: (folder / ".tarry" / "host.json").exists() or host.poll() is not None)
        if host.poll() is not None:
            sys.exit((folder / "host.log").read_text())
        yield
    finally:
        host.terminate()
        host.wait()


def tell(folder):
    shop, ada = (partial(tarry, folder, secret) for secret in SECRETS.values())

    def replies():
        entries = json.loads(shop("history", CUSTOMER, "--json"))["entries"]
        return [each["text"] for each in entries if each["role"] == "assistant" and each["text"]]

    def wait_for_reply(words):
        return wait_for(lambda: [text for text in replies() if words in text])[-1]

    def addresses():
        return [each["address"] for each in json.loads(ada("list", "--json"))["addresses"]]

    def files_with_street():
        files = (path for path in (folder / ".tarry").rglob("*") if path.is_file())
        return sum(STREET.encode() in path.read_bytes() for path in files)

    print(f"Ann: Hello, I live at {STREET}.")
    print("Agent:", shop("send", CUSTOMER, f"Hello, I live at {STREET}.", "--wait"))

    print("\nAnn asks where order 7 is. The agent delegates that to the agent `orders`.")
    shop("send", CUSTOMER, QUESTION)
    print("Agent:", wait_for_reply("left the warehouse"))
    print("Addresses:", ", ".join(addresses()))

    print("\nAda takes over.", ada("pause", CUSTOMER))
    answered = len(replies())
    print("Ann: It came broken. I want a refund.")
    shop("send", CUSTOMER, "It came broken. I want a refund.")
    ada("say", CUSTOMER, "I am sorry. I have refunded it.")
    print("Ada:", wait_for_reply("refunded"))
    print(ada("unpause", CUSTOMER))
    print("Ann: Thank you.")
    print("Agent:", shop("send", CUSTOMER, "Thank you.", "--wait"))
    print(f"Replies since Ada took over: {len(replies()) - answered}.")

    print("\nAnn asks for a copy of her data, and to be forgotten.")
    copy = ada("export", CUSTOMER, "--format", "markdown")
    print(
        f"The copy has her street: {STREET in copy}. The store has it: {files_with_street() > 0}."
    )
    print(ada("erase", CUSTOMER, "--yes"))
    print(f"Addresses left: {len(addresses())}. Files with her street: {files_with_street()}.")
    print(tarry(folder, "", "audit").splitlines()[-1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, running_host(Path(scratch)):
        tell(Path(scratch))
