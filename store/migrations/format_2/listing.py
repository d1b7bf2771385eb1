"""Listing addresses by name."""

from tarry.store.migrations.step import OnPostgres, Step

# SQLite's primary key is in this order already. The column keeps its own collation, since a join
# with a column of another collation could not use that column's index.
STEPS: list[Step] = [OnPostgres('CREATE INDEX addresses_in_order ON addresses (name COLLATE "C")')]
