"""What a model is shown of a history, and how that is kept within its budget."""
