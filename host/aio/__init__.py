"""A host inside an asyncio program."""
