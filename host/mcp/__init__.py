"""MCP and MCPL servers: their connections, their tools and their events.

From the top down: `servers` runs them all, `server` keeps one of them connected, `connection` is
one session with it, `frames` sorts that session's messages, and `wires` and `process` carry them.
`mcpl` adds events and channels. `trial` and `review` are for `tarry check`.
"""
