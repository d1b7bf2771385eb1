"""The HTTP client of the models, which is built to read many slow streams cheaply.

A general client wakes once for each token, and its pool looks at every connection for each call.
Here a call takes a `Link`, which is one connection, from the top of a stack. A direct link reads
its own socket, and can let many tokens gather before it does. A link through a proxy is httpx2's.
"""
