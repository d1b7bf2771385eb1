"""Format 2: webhook deliveries."""

from tarry.store.migrations.step import Step

_UNROUTED = """
-- Deliveries whose filter or address failed. `summary` is what a list shows, and `request` has the
-- headers and the body.
CREATE TABLE unrouted (
    n {serial}, id TEXT NOT NULL UNIQUE, webhook TEXT NOT NULL, size BIGINT NOT NULL,
    summary TEXT NOT NULL, request TEXT NOT NULL
);
CREATE INDEX unrouted_by_webhook ON unrouted (webhook, size)
"""

STEPS: list[Step] = [_UNROUTED]
