"""Adapters for the `Tool` port: Python functions, and the tools that the host itself offers."""
