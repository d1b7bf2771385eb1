"""A bad day on call, in a few seconds, with a SIGKILL in the middle. It needs no key."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from stand_ins import SECRETS, Chat, alertmanager_reports, github_merges

HERE = Path(__file__).parent
TARRY = [sys.executable, "-m", "tarry"]


def say(line):
    print(f"{line}\n", end="")  # One write, as the chat prints from another thread.


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        if time.monotonic() > deadline:
            sys.exit("The story is stuck.")
        time.sleep(0.05)
    return found


def copy_example(folder):
    """The config as it is, but on a free port and with a night that lasts three seconds."""
    shutil.copy(HERE / "oncall_tools.py", folder)
    config = (HERE / "tarry.toml").read_text().replace(":8765", ":0")
    (folder / "tarry.toml").write_text(re.sub("cron = .*\n.*", "every_seconds = 3", config))


def tarry(folder, *arguments, token=""):
    """Without a token, the command uses the owner's, from the data folder."""
    environment = os.environ | {"TARRY_TOKEN": token}
    return subprocess.check_output([*TARRY, *arguments], cwd=folder, env=environment, text=True)


@contextmanager
def running_host(folder):
    """Gives the host's URL. Leaving the block sends it SIGKILL."""
    found = folder / ".tarry" / "host.json"
    found.unlink(missing_ok=True)
    with (folder / "host.log").open("a") as log:
        host = subprocess.Popen([*TARRY, "run"], cwd=folder, stdout=log, stderr=log)
    try:
        wait_for(lambda: found.exists() or host.poll() is not None)
        if host.poll() is not None:
            sys.exit((folder / "host.log").read_text())
        yield json.loads(found.read_text())["url"]
    finally:
        host.kill()
        host.wait()


def tell(folder, chat):
    with running_host(folder) as url:
        say("GitHub: a pull request is merged.")
        github_merges(url, 41, "Cache the price list")
        wait_for(lambda: chat.find("Merged #41"))

        say("The chat goes down. Alertmanager: checkout is failing.")
        chat.down = True
        alertmanager_reports(url, "checkout", "firing")
        wait_for(lambda: json.loads(tarry(folder, "approvals", "--json"))["approvals"])
    say("The host is killed with SIGKILL. It starts again, and the chat comes back.")

    chat.down = False
    with running_host(folder) as url:
        request = wait_for(lambda: chat.find("Approval needed"))
        again = [
            github_merges(url, 41, "Cache the price list"),
            alertmanager_reports(url, "checkout", "firing"),
        ]
        say(f"Both senders repeat themselves. Duplicates: {sum(r['duplicate'] for r in again)}.")

        approval = re.search(r"tarry approve (\w+)", request)[1]
        say(f"Ada, and then the owner, run: tarry approve {approval}")
        for token in (SECRETS["ADA_TOKEN"], ""):
            tarry(folder, "approve", approval, token=token)
        [decided] = json.loads(tarry(folder, "approvals", "--all", "--json"))["approvals"]
        say(f"The record says that {decided['decidedBy']} approved it.")
        wait_for(lambda: chat.find("Rolled back checkout"))

        say("Alertmanager: resolved. Night falls.")
        alertmanager_reports(url, "checkout", "resolved")
        wait_for(lambda: chat.find("Resolved") and chat.find("Rollbacks: checkout"))
    say(f"rollbacks.log: {(folder / 'rollbacks.log').read_text().split()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        team_chat = Chat()
        os.environ.update(SECRETS, CHAT_WEBHOOK=team_chat.url)
        copy_example(Path(scratch))
        tell(Path(scratch), team_chat)
