"""The host side of MCPL 0.5, by which a server pushes events to agents and lends them channels.

MCPL shares the connection that carries the server's tools. `session` agrees on a `policy` with the
server. `requests` then answers what the server sends, and `admission` makes writes of its events.
`outbound`, `lifecycle` and `render` hold what the host sends to the server.
For a chat, `origin` finds where the reply to a push goes, and `sends` whether it is there already.
"""
