"""How stored waits notice that the clock has been put back."""

# If a wait seems to have begun more than this far in the future, the clock has been put back since,
# and the wait starts again from now. A smaller difference may just be that between two hosts.
SKEW_SECONDS = 60.0
