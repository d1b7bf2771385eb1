"""What an agent keeps beyond one conversation: notes and skills."""
