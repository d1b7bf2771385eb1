"""Stored waits under a clock that is put back."""

# A wait whose start seems to lie further ahead than this began under a clock that has since been
# corrected. It starts again from now. Less than this may be just the difference between two hosts.
SKEW_SECONDS = 60.0
