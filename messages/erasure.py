"""The answer to an erasure."""

import attrs


@attrs.frozen
class Erased:
    """The addresses that are gone: the one that was named, and then its forks and its tasks."""

    erased: tuple[str, ...]
