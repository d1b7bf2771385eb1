"""Pages for urgent writes, and finding a webhook's delivery by the id that its sender gave it."""

from tarry.store.migrations.step import Step

_PAGES = """
-- `store/pages.py` explains the columns.
CREATE TABLE pages (
    name TEXT PRIMARY KEY, carrier TEXT, carrier_id TEXT, body TEXT, why TEXT, owner TEXT,
    paged_at DOUBLE PRECISION
);
CREATE INDEX open_pages ON pages (carrier) WHERE paged_at IS NULL
"""

_DELIVERIES = """
CREATE TABLE filtered (
    n {serial}, id TEXT NOT NULL, webhook TEXT NOT NULL, at DOUBLE PRECISION NOT NULL
);
CREATE UNIQUE INDEX filtered_by_id ON filtered (id, webhook);
ALTER TABLE unrouted ADD COLUMN delivery_id TEXT;
CREATE INDEX unrouted_by_delivery_id ON unrouted (delivery_id)
"""

STEPS: list[Step] = [_PAGES, _DELIVERIES]
