"""The providers behind the `Model` port. `choose` picks one from an agent's config."""
