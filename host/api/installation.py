"""Which Tarry this process runs. It is noted at import, before an upgrade can change the files."""

from importlib.metadata import version
from pathlib import Path

VERSION = version("tarry")
LOCATION = str(Path(__file__).parent.parent)
