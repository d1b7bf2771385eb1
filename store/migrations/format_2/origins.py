"""Which outside sources each address has read from, and finding an address's approvals."""

from tarry.messages import json
from tarry.store.database import Database
from tarry.store.migrations.step import Step

_TABLES = """
ALTER TABLE entries ADD COLUMN origins TEXT;
CREATE INDEX approvals_by_address ON approvals (address)
"""
_PAGE = """
SELECT n, address, seq, body FROM entries
WHERE n > ? AND place IN (0, 1)
AND (body LIKE '%"source":"webhook:%' OR body LIKE '%"source":"server:%')
ORDER BY n LIMIT 200
"""


def _find_origins(db: Database) -> None:
    """So a limit that is put on a source after the upgrade holds for what was read before it."""
    landed: dict[str, dict[str, int]] = {}
    last = 0
    while rows := db.query(_PAGE, (last,)):
        for n, address, seq, body in rows:
            source = json.loads(body).get("source", "")
            if not source.startswith(("webhook:", "server:")):
                continue
            if seq is None:
                origins = json.dumps([source]).decode()
                db.query("UPDATE entries SET origins = ? WHERE n = ?", (origins, n))
            else:
                landed.setdefault(address, {})[source] = seq
        last = rows[-1][0]
    for address, newest in landed.items():
        for (stored,) in db.query("SELECT agenda FROM addresses WHERE name = ?", (address,)):
            agenda = json.dumps(json.loads(stored or "{}") | {"origins": newest}).decode()
            db.query("UPDATE addresses SET agenda = ? WHERE name = ?", (agenda, address))


STEPS: list[Step] = [_TABLES, _find_origins]
