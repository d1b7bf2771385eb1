"""The tutorial, followed as a reader would, against a real host.

A block whose first line is a comment with a file's name is saved as that file. In a `console`
block, each command is run and must print what the page shows under it.
"""

import re
import shlex
import subprocess
import time

from tests.docs.pages import DOCS, examples
from tests.processes import PATIENCE_SECONDS, TARRY, HostProcess, wait_until

PAGE = DOCS / "tutorial.md"
APPROVAL_ID = r"\b[0-9a-f]{16}\b"
# These differ from one run to the next, so the page's and the host's need only have the same form.
VARYING = {
    r"\d{4}-\d\d-\d\dT[\d:.]+Z": "TIME",
    r"(?<=127\.0\.0\.1:)\d+": "PORT",
    r"(?<=with data in )/.*(?=/\.tarry$)": "FOLDER",
    r"(?<=runs Tarry )\S+ from /.*(?=\.$)": "INSTALLATION",
}


def steady(output):
    for pattern, name in VARYING.items():
        output = re.sub(pattern, name, output, flags=re.MULTILINE)
    return output


class Reader:
    """Follows the page in one folder, with a host in one terminal and commands in another."""

    def __init__(self, folder):
        self.folder = folder
        self.host = HostProcess(folder)
        self.config = folder / "tarry.toml"
        self.config.unlink()  # The reader starts with nothing.
        self.ids = {}  # From each id on the page to the one that this host has made.
        self.commands = []

    def follow(self, example):
        if named := re.match(r"# (\S+\.\w+)\n", example.text):
            (self.folder / named[1]).write_text(example.text)
        elif example.language == "console":
            for step in re.split(r"^\$ ", example.text, flags=re.MULTILINE)[1:]:
                command, _, shown = step.partition("\n")
                self.check(command, shown, example.place)

    def check(self, command, shown, place):
        self.commands.append(command)
        if self.config.exists():  # The page's port may be in use here, so any free one stands in.
            self.config.write_text(self.config.read_text().replace(":8765", ":0"))
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            output = self.start_host() if command == "tarry run" else self.run(command)
            ids = zip(re.findall(APPROVAL_ID, shown), re.findall(APPROVAL_ID, output), strict=False)
            self.ids = dict(ids) | self.ids
            expected, output = steady(self.with_own_ids(shown)), steady(output)
            if command == "tarry resume":  # The turn that it sets off may or may not have ended.
                expected, output = (
                    re.sub(r"\d+ (live turn|write)s?", r"\1", each) for each in (expected, output)
                )
            # A turn may still be running when the history is read. A person would look again.
            may_look_again = command.startswith("tarry history") and time.monotonic() < deadline
            if output == expected or not may_look_again:
                break
        assert output == expected, f"{place}: {command}"

    def with_own_ids(self, text):
        return re.sub(APPROVAL_ID, lambda found: self.ids.get(found[0], found[0]), text)

    def start_host(self):
        """Returns the first line of its log."""
        if self.host.process:
            self.host.process.wait(PATIENCE_SECONDS)  # The page must have ended the previous host.
        (self.folder / "host.log").unlink(missing_ok=True)
        self.host.start()
        return wait_until(lambda: re.match(r".*\n", self.host.log))[0]

    def run(self, command):
        script = f'unset TARRY_TOKEN; tarry() {{ {shlex.join(TARRY)} "$@"; }}; '
        done = subprocess.run(
            ["sh", "-c", script + self.with_own_ids(command)],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=2 * PATIENCE_SECONDS,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        return done.stdout


def test_each_command_prints_what_the_tutorial_shows(tmp_path):
    reader = Reader(tmp_path)
    try:
        for example in examples(PAGE):
            reader.follow(example)
        assert reader.commands == re.findall(r"^\$ (.*)", PAGE.read_text(), re.MULTILINE)
        assert (tmp_path / "rollbacks.log").read_text() == "checkout\n"
        questions = [entry for entry in reader.host.history("assistant") if "?" in entry["text"]]
        assert [entry["role"] for entry in questions] == ["user", "assistant"]
    finally:
        if reader.host.process:
            reader.host.kill()
