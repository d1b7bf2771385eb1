"""Erasures under way, what stays of an erased address, and finding an address's rows."""

from tarry.store.migrations.step import Step

_TABLES = """
-- `store/erased.py` explains `erasure`. `touched_at` is the date of the address's last commit.
ALTER TABLE addresses ADD COLUMN erasure INTEGER;
ALTER TABLE addresses ADD COLUMN touched_at DOUBLE PRECISION;

-- The erasures that still need their address's name. `is_emptied` says that its rows are gone.
-- The id of an address's redelivery is listed too, so that the alerts which name it go as well.
CREATE TABLE erasures (
    address TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL, is_emptied INTEGER NOT NULL
);
CREATE INDEX erasures_by_stage ON erasures (is_emptied, at);
-- New writes that wait for their address's old rows to go.
CREATE TABLE arrivals (
    n {serial}, address TEXT NOT NULL, hash BIGINT NOT NULL UNIQUE, body TEXT NOT NULL
);
CREATE INDEX arrivals_by_address ON arrivals (address, n);

-- `sweep` is set while the unused bytes of the store's files may still hold the address's text.
CREATE TABLE erased_addresses (
    hash BIGINT PRIMARY KEY, at DOUBLE PRECISION NOT NULL, sweep TEXT
) {clustered};
CREATE INDEX erased_by_date ON erased_addresses (at);
CREATE INDEX unswept ON erased_addresses (sweep) WHERE sweep IS NOT NULL;
CREATE TABLE erased_ids (hash BIGINT PRIMARY KEY) {clustered};

-- The addresses that were made for one request, and when. Each is erased soon after its last use.
CREATE TABLE short_lived (address TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL) {clustered};

-- The unrouted deliveries that have reached an address, and the name of each one's page, if any.
ALTER TABLE unrouted ADD COLUMN page TEXT;
CREATE TABLE redeliveries (
    address TEXT NOT NULL, id TEXT NOT NULL, page TEXT, PRIMARY KEY (address, id)
);

-- The facts that hold an address's latest states. Their names do not tell whose they are.
CREATE TABLE state_facts (name TEXT PRIMARY KEY, address TEXT NOT NULL);
CREATE INDEX state_facts_by_address ON state_facts (address);
CREATE INDEX removed_entries ON entries (address) WHERE place > 1;
CREATE INDEX subjects_by_address ON subjects (address)
"""

STEPS: list[Step] = [_TABLES]
