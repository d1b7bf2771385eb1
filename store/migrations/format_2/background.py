"""Jobs and delegated tasks."""

from tarry.store.migrations.step import Step

_TABLES = """
-- A call of a background tool that has not ended. `owner` is the host that has started it.
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, address TEXT NOT NULL, at DOUBLE PRECISION NOT NULL,
    owner TEXT, body TEXT NOT NULL
);
CREATE INDEX jobs_by_address ON jobs (address);
-- `address` has given a task to `child`. `root` is the address above them that is no task.
CREATE TABLE tasks (
    child TEXT PRIMARY KEY, address TEXT NOT NULL, root TEXT NOT NULL, state TEXT NOT NULL,
    at DOUBLE PRECISION NOT NULL, tokens BIGINT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX tasks_by_address ON tasks (address);
CREATE INDEX tasks_by_state ON tasks (state, root);
-- What the tasks below an address have spent in a day. It counts against that address's own cap.
CREATE TABLE task_spend (
    address TEXT NOT NULL, day TEXT NOT NULL, tokens BIGINT NOT NULL,
    usd DOUBLE PRECISION NOT NULL, unpriced_tokens BIGINT NOT NULL, PRIMARY KEY (address, day)
)
"""

STEPS: list[Step] = [_TABLES]
