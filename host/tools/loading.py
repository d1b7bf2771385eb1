"""Importing what a reference of the form "module:function" names."""

import difflib
import importlib
import pkgutil
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from tarry.messages.errors import ConfigError


def import_named(reference: str, folder: Path) -> object:
    """Import "module:name", looking in `folder` first. Raises `ConfigError`."""
    module_name, _, name = reference.partition(":")
    if not name or not all(module_name.split(".")):
        raise ConfigError(f'the tool {reference!r} is not of the form "module:function"')
    if (path := str(folder.resolve())) not in sys.path:
        sys.path.insert(0, path)
    cannot, missing = f"the tool {reference!r} cannot be loaded", object()
    try:
        module = importlib.import_module(module_name)
        found = getattr(module, name, missing)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A script may call `sys.exit` as it is imported.
        absent = error.name if isinstance(error, ModuleNotFoundError) else None
        if absent and f"{module_name}.".startswith(f"{absent}."):
            hint = _hint(module_name, _modules_beside(absent, path))
            problem = f"there is no module {module_name!r} in {path}, or installed{hint}"
            raise ConfigError(f"{cannot}: {problem}") from None
        problem = f"importing {module_name} failed:\n{_users_traceback(error)}"
        raise ConfigError(f"{cannot}: {problem}") from error
    if found is missing:
        place = getattr(module, "__file__", None) or module_name
        hint = _hint(name, [each for each in vars(module) if not each.startswith("__")])
        raise ConfigError(f"{cannot}: {place} has no {name!r}{hint}")
    return found


def _hint(name: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(choices), n=1)
    return f". Did you mean {close[0]!r}?" if close else ""


def _modules_beside(absent: str, folder: str) -> list[str]:
    parent = absent.rpartition(".")[0]
    if not parent:
        return [module.name for module in pkgutil.iter_modules([folder])]
    paths = getattr(sys.modules.get(parent), "__path__", [])
    # The parent itself is what is meant by "my_tools.py".
    return [parent, *(module.name for module in pkgutil.iter_modules(paths, f"{parent}."))]


def _users_traceback(error: BaseException) -> str:
    """The traceback without importlib's and Tarry's frames, which say nothing of the cause."""
    hidden = {
        getattr(module, "__file__", None)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in ("tarry", "importlib")
    }
    report = traceback.TracebackException.from_exception(error)
    waiting = [report]
    while waiting:
        part = waiting.pop()
        part.stack[:] = [
            frame
            for frame in part.stack
            if frame.filename not in hidden and not frame.filename.startswith("<frozen importlib")
        ]
        waiting += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    return "".join(report.format()).rstrip()
