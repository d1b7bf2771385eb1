"""The actors, and the ports through which they reach models, tools and other programs."""
