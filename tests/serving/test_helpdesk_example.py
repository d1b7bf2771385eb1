"""The story of examples/helpdesk, run as its README says."""

import subprocess
import sys
from pathlib import Path

STORY = Path(__file__).parents[2] / "examples" / "helpdesk" / "story.py"


def test_a_customer_is_served_handed_over_and_erased():
    ran = subprocess.run([sys.executable, STORY], capture_output=True, text=True, timeout=180)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    for line in (
        "Order 7 left the warehouse on Monday.",
        "Addresses: orders:",
        "Ada: I am sorry. I have refunded it.",
        "Agent: [offline model] Thank you.\nReplies since Ada took over: 2.",
        "The copy has her street: True. The store has it: True.",
        "Addresses left: 0. Files with her street: 0.",
        "All is sound.",
    ):
        assert line in ran.stdout
