"""The HTTP and WebSocket interface: a starlette app on hypercorn.

A request passes through these modules in turn. `server` accepts its socket, `connection` reads it,
`app` checks its token, and `routes` finds its command, which calls the `Host`. A write takes
`Routes.send`, and then `Host.submit`. `wire` has the forms of bodies and of errors.
"""
