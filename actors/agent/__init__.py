"""The agent actor of an address, and all that it takes to run a turn. Start at `actor.py`."""
