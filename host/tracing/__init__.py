"""Traces, through OpenTelemetry.

`setup.py` decides whether a host traces, and is the only module here that a host imports if it does
not. `tracer.py` makes the spans, with their attributes from `conventions.py`, their text from
`content.py` and their parents from `traceparent.py`. Unless the program has a provider of
its own, `spans.py` records them, and `export.py` sends them to the collector (`collector.py`).
"""
