"""The limits that no config changes. Each is far above real use, and cheap to check."""

MIB = 1 << 20

ADDRESS_CHARS = 256
ID_CHARS = 512
SENDER_CHARS = 256
FILE_NAME_CHARS = 1_024
MEDIA_TYPE_CHARS = 256
TAGS = 64
TAG_CHARS = 256
KEY_BYTES = 256
WRITE_BYTES = 16 * MIB
RESULT_BYTES = 16 * MIB
REQUEST_BYTES = 32 * MIB
WRITES_PER_REQUEST = 10_000
JSON_DEPTH = 64
CALLS_AT_ONCE = 256  # So many calls of one Python tool run at once, in each of its workers.
CALLS_WAITING = 10_000  # So many more may wait in the tool's line.
WAITERS = 20_000  # So many callers may wait for a reply at once.
HISTORY_PAGE = 1_000
HELD_BYTES = 64 * MIB
REASON_CHARS = 1_000
QUIESCE_SECONDS = 600
POST_SECONDS = 15.0  # The host waits this long for the answer when it posts a reply or an alert.
