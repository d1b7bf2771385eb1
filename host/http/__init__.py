"""The HTTP and WebSocket interface: a server of our own, on httptools and wsproto.

A request passes through these modules in turn. `server` accepts its socket, `connection` reads it
with `parsing`, `app` checks its token, and `routes` finds its command, which calls the `Host`. A
write takes `Routes.send`, and then `Host.submit`. `wire` has the forms of bodies and of errors, and
`capacity` has the limits that all connections share.
"""
