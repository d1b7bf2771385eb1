"""What every actor needs of trio: blocking calls, nurseries and retries."""
