import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_oncall_story_loses_and_repeats_nothing_across_a_sigkill(tmp_path):
    before, after = python(tmp_path, EXAMPLES / "oncall" / "story.py").split("SIGKILL")
    assert (before.count("Merged #41"), after.count("Merged #41")) == (1, 0)
    assert "incident-checkout" not in before
    said = [line for line in after.splitlines() if "chat | oncall:incident-checkout" in line]
    expected = ["Approval needed", "waits for a person", "Rolled back checkout", "Resolved"]
    assert all(words in line for words, line in zip(expected, said, strict=True))
    assert "Duplicates: 2." in after
    assert "The record says that ada approved it." in after
    assert "Nightly report. Rollbacks: checkout." in after
    assert after.endswith("rollbacks.log: ['checkout']\n")


def test_the_embedded_example_coalesces_its_readings_and_keeps_its_history(tmp_path):
    first, second = (python(tmp_path, EXAMPLES / "embedded.py") for _ in range(2))
    assert "Reading 3" in first
    assert "Reading 2" not in first
    assert first.endswith("3 entries in the history\n")
    assert second.endswith("6 entries in the history\n")


def test_the_mock_clock_example_passes_outside_the_project(tmp_path):
    (tmp_path / "test_it.py").write_text((EXAMPLES / "test_my_agent.py").read_text())
    assert "1 passed" in python(tmp_path, "-m", "pytest", "-q")
