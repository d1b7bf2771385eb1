"""Format 1: the first tables."""

SCRIPT = """
CREATE TABLE format (version INTEGER NOT NULL);

-- Every write and every history entry. `n` is the order of acceptance, `seq` that of the history.
CREATE TABLE entries (
    n {serial}, address TEXT NOT NULL, id TEXT, place INTEGER NOT NULL, seq BIGINT,
    at DOUBLE PRECISION NOT NULL, late DOUBLE PRECISION NOT NULL, size INTEGER NOT NULL,
    closes_turn INTEGER NOT NULL, wake TEXT, lane TEXT, outcome TEXT, body TEXT NOT NULL
);
CREATE UNIQUE INDEX entries_by_id ON entries (id, address) WHERE id IS NOT NULL;
CREATE UNIQUE INDEX history ON entries (address, seq) WHERE seq IS NOT NULL;
CREATE INDEX queue ON entries (address, n) WHERE place = 0;

-- Not clustered by name: addresses of the same age are in use together, and so share pages.
CREATE TABLE addresses (
    name TEXT PRIMARY KEY, head BIGINT NOT NULL, read_mark BIGINT NOT NULL,
    queued BIGINT NOT NULL, queued_bytes BIGINT NOT NULL, since DOUBLE PRECISION NOT NULL,
    busy INTEGER NOT NULL, agenda TEXT
);
CREATE INDEX busy_addresses ON addresses (name) WHERE busy = 1;

CREATE TABLE subjects (
    name TEXT NOT NULL, address TEXT NOT NULL, batched INTEGER NOT NULL, state TEXT NOT NULL,
    PRIMARY KEY (name, address)
);
CREATE INDEX batched_subjects ON subjects (address) WHERE batched = 1;

-- Each host's latest commit, by which it learns what became of one whose answer was lost.
CREATE TABLE marks (host TEXT PRIMARY KEY, mark TEXT NOT NULL) {clustered};

-- The leases of the hosts that share the store.
CREATE TABLE hosts (
    id TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL, working INTEGER NOT NULL,
    body TEXT NOT NULL
) {clustered};

-- Small named JSON values, such as a server's channels.
CREATE TABLE facts (name TEXT PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE outbox (
    n {serial}, id TEXT NOT NULL UNIQUE, line TEXT NOT NULL, state TEXT NOT NULL,
    owner TEXT, body TEXT NOT NULL
);
CREATE INDEX outbox_by_state ON outbox (state, line, n);

CREATE TABLE approvals (
    id TEXT PRIMARY KEY, address TEXT NOT NULL, state TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL, body TEXT NOT NULL
);
CREATE INDEX approvals_by_state ON approvals (state, expires);
CREATE INDEX pending_approvals ON approvals (address, state, expires) WHERE state = 'pending';

CREATE TABLE reminders (
    id TEXT PRIMARY KEY, address TEXT NOT NULL, due DOUBLE PRECISION NOT NULL, body TEXT NOT NULL
);
CREATE INDEX reminders_by_due ON reminders (due);
CREATE INDEX reminders_by_address ON reminders (address, due);

CREATE TABLE model_calls (
    n {serial}, address TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, body TEXT NOT NULL
);
CREATE TABLE spend (
    day TEXT NOT NULL, agent TEXT NOT NULL, host TEXT NOT NULL, tokens BIGINT NOT NULL,
    usd DOUBLE PRECISION NOT NULL, unpriced_tokens BIGINT NOT NULL, PRIMARY KEY (day, agent, host)
) {clustered}
"""
