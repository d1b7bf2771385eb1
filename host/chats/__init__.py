"""Talking to agents in a team's chat. `adapter.py` says what each platform has to provide."""
