"""The host side of MCPL 0.5, on the same connection as a server's tools."""
