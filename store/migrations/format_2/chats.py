"""The messages of chats."""

from tarry.store.migrations.step import Step

_TABLES = """
-- Which address each message of a chat belongs to. `store/chats.py` explains the columns.
CREATE TABLE chat_messages (
    n {serial}, chat TEXT NOT NULL, room TEXT NOT NULL, id TEXT NOT NULL, address TEXT NOT NULL,
    thread TEXT, at DOUBLE PRECISION NOT NULL, post_key TEXT, body TEXT NOT NULL
);
CREATE UNIQUE INDEX chat_messages_by_id ON chat_messages (id, room, chat);
CREATE INDEX chat_messages_by_address ON chat_messages (address, at);
CREATE INDEX chat_messages_by_date ON chat_messages (chat, at);
CREATE INDEX chat_messages_by_key ON chat_messages (post_key) WHERE post_key IS NOT NULL
"""

STEPS: list[Step] = [_TABLES]
