"""MCP and MCPL servers: their connections, their tools and their events.

From the top down: `servers` runs them all, `server` keeps one of them connected, `connection` is
one session with it, `frames` sorts that session's messages, and `wires` and `process` carry them.
`http` stands in for those three over HTTP, and `tool_changes` says when to list the tools again.
`content` and `structured` read results. `mcpl` adds events and channels. `trial` and `review` are
for `tarry check`.
"""
