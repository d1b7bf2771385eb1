"""Deliveries from other systems: checking them, reading them and making writes of them."""
