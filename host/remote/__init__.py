"""A client for a running host, with the methods of `Host`."""
