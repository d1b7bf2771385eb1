"""Time zones, and times as they read in one."""

import difflib
from datetime import UTC, datetime, tzinfo
from functools import cache

from tarry.messages.errors import ConfigError


@cache
def zone_named(name: str) -> tzinfo:
    """Raises `ConfigError`, with a near miss if there is one, unless the name is an IANA zone's."""
    if name == "UTC":
        return UTC
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        pass
    names = sorted(zoneinfo.available_timezones())
    spellings = {known.split("/")[-1].lower(): known for known in names}  # People give a city.
    spellings |= {known.lower(): known for known in names}
    near = difflib.get_close_matches(name.lower().replace(" ", "_"), spellings, 1, cutoff=0.75)
    hint = f". Did you mean {spellings[near[0]]!r}?" if near else ""
    raise ConfigError(f'timezone must be a name such as "Europe/Berlin", not {name!r}{hint}')


def iso_time_in(seconds: float, zone: str) -> str:
    """ISO 8601 with the zone's offset, which in UTC is the same as `codec.iso_time`."""
    text = datetime.fromtimestamp(seconds, zone_named(zone)).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")
