"""Adapters for the `Tool` port: Python functions, and the host's built-in tools."""
