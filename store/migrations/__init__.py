"""The steps from an empty database to each format. A released step never changes."""
