"""MCP and MCPL servers: their connections, their tools and their events."""
