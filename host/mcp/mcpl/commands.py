"""`host/command`: quiesce, resume and status, for a server that the operator has allowed them."""

from typing import Any

from tarry.mcp.rpc import Json
from tarry.messages.codec import to_plain
from tarry.messages.errors import InvalidInputError, ModeChangeError, TarryError
from tarry.messages.status import HostMode
from tarry.plugin import ModeControl

_TIMEOUT_MS = 120_000


async def run_command(control: ModeControl, params: Any) -> Json:
    try:
        return {"ok": True, "hostMode": to_plain(await _run(control, params))}
    except (TarryError, OSError) as error:
        mode = error.host_mode if isinstance(error, ModeChangeError) else control.current()
        return {"ok": False, "error": str(error), "hostMode": to_plain(mode)}


async def _run(control: ModeControl, params: Any) -> HostMode:
    given = {k: v for k, v in params.items() if v is not None} if isinstance(params, dict) else {}
    match given.get("command"):
        case "host-status":
            return control.current()
        case "resume":
            return await control.resume(given.get("force", False))
        case "quiesce":
            timeout_ms = given.get("timeoutMs", _TIMEOUT_MS)
            if type(timeout_ms) not in (int, float):
                raise InvalidInputError("timeoutMs must be a number")
            reason, abandon = given.get("reason"), given.get("abandon", False)
            return await control.quiesce(reason, timeout_ms / 1_000, abandon)
    raise InvalidInputError('command must be "quiesce", "resume" or "host-status"')
