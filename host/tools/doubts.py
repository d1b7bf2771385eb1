"""Reading an async tool's source for signs that it needs asyncio, without running any of it.

A sign is an `await`, an `async with` or an `async for` on something that comes from asyncio or from
a library that runs only on it, or a call that asks for asyncio's loop. The reader follows the
calls into the user's own functions. It does not follow a function or a coroutine that is only
passed on, so work that is handed to a thread raises no doubt. What it cannot tell, it lets pass.
"""

import ast
import inspect
import linecache
import sys
import sysconfig
from contextlib import suppress
from functools import lru_cache, partial
from importlib.util import resolve_name
from types import FunctionType, MethodType, ModuleType
from typing import Any

import attrs

from tarry.tools.callables import is_async, layers

_ONLY_ON_ASYNCIO = (
    *("asyncio", "_asyncio", "aio_pika", "aioboto3", "aiobotocore", "aiofiles", "aiohttp"),
    *("aiokafka", "aiomysql", "aiopg", "aioredis", "aiosmtplib", "aiosqlite", "asyncmy", "asyncpg"),
    *("asyncssh", "grpc.aio", "motor", "playwright.async_api", "pymongo.asynchronous"),
    *("psycopg.AsyncConnection", "redis.asyncio", "sqlalchemy.ext.asyncio", "websockets.asyncio"),
    *("agents.tool.FunctionTool", "agents.run.Runner", "langchain_core.tools"),
)
# These functions of asyncio need its loop as soon as they are called.
_NEED_THE_LOOP = ("create_task", "current_task", "ensure_future", "get_running_loop")
_STARTS_A_TASK = ("start", "start_soon")  # A nursery has these methods.
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@attrs.frozen
class _Named:
    """Something known only by its dotted name, or anything that was got from that."""

    name: str

    @property
    def library(self) -> str | None:
        dotted = f"{self.name}."
        return next((it for it in _ONLY_ON_ASYNCIO if dotted.startswith(f"{it}.")), None)


@attrs.frozen(eq=False)
class _Code:
    """One of the user's functions, with the names that it can see."""

    node: _Definition
    file: str
    names: dict[str, Any]


@attrs.frozen
class _Coroutine:
    """A call of one of the user's async functions, which runs only if it is awaited."""

    code: _Code


def asyncio_doubts(name: str, function: Any) -> tuple[str, ...]:
    """Why the async tool `function` would fail on trio, if its source shows a reason."""
    reader = _Reader(package=_package(inspect.unwrap(layers(function)[-1])))
    with suppress(Exception):  # Code that cannot be read must still load.
        reader.wait_for(reader.call(function), place="")
    return tuple(
        f"the tool {name!r} needs asyncio, as it uses {sign}. Mark it @tarry.on_asyncio"
        for sign in reader.signs[:1]
    )


def _package(function: object) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _known(value: Any) -> Any:
    """Replace what comes from asyncio or one of its libraries with its name."""
    kind = type(value)
    if kind in (_Named, _Code, _Coroutine):
        return value
    if kind is MethodType and type(owner := _known(value.__self__)) is _Named:
        return owner
    if issubclass(kind, ModuleType):
        names = [value.__name__]
    elif kind is FunctionType or inspect.isbuiltin(value):
        names = [f"{value.__module__}.{value.__name__}"]
    else:
        bases = value.__mro__ if issubclass(kind, type) else kind.__mro__
        names = [f"{base.__module__}.{base.__name__}" for base in bases]
    return next((named for named in map(_Named, names) if named.library), value)


def _attribute(owner: Any, name: str) -> Any:
    if type(owner) is _Named:
        return _Named(f"{owner.name}.{name}")
    found = inspect.getattr_static(owner, name, None)  # This runs no property.
    if found is None and type(owner) is ModuleType:
        return _Named(f"{owner.__name__}.{name}")
    if type(found) in (staticmethod, classmethod):
        return found.__func__
    if type(found) is FunctionType and found is inspect.getattr_static(type(owner), name, None):
        return MethodType(found, owner)
    return _known(found)


def _module(name: str) -> Any:
    """Nothing is imported here. A module that is not loaded yet is known by its name."""
    return _known(sys.modules[name]) if name in sys.modules else _Named(name)


@lru_cache(maxsize=4)
def _definitions(source: str) -> dict[tuple[str, int], _Definition]:
    """The functions in a file, by the name and the first line that their code objects have."""
    found: dict[tuple[str, int], _Definition] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Lambda):
            found["<lambda>", node.lineno] = node
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found[node.name, first.lineno] = node
    return found


def _read(function: FunctionType, instance: object) -> _Code | None:
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    node = _definitions(source).get((code.co_name, code.co_firstlineno))
    if node is None:
        return None
    names = dict(function.__globals__)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            names[name] = cell.cell_contents
    names |= dict.fromkeys(code.co_varnames + code.co_cellvars)
    if instance is not None and code.co_argcount:
        names[code.co_varnames[0]] = instance
    return _Code(node, code.co_filename, names)


class _Reader:
    """Follows one tool's calls, and keeps the signs that it finds. An unknown value is None."""

    def __init__(self, package: str) -> None:
        self.signs: list[str] = []
        self._package = package
        self._functions: dict[tuple[FunctionType, int], _Code | None] = {}
        self._results: dict[_Code, Any] = {}

    def call(self, function: Any) -> Any:
        """What a call of `function` would give."""
        function, instance = _known(function), None
        if type(function) is _Named:
            return function
        if type(function) is partial:
            return self.call(function.func)
        if type(function) is MethodType:
            function, instance = function.__func__, function.__self__
        if type(function) is FunctionType and self._is_users(function):
            key = function, id(instance)
            if key not in self._functions:
                self._functions[key] = _read(function, instance)
            function = self._functions[key]
        if type(function) is _Code:
            is_lazy = isinstance(function.node, ast.AsyncFunctionDef)
            return _Coroutine(function) if is_lazy else self._run(function)
        # A library's decorator, such as one that retries, is taken to call what it wraps.
        if (wrapped := inspect.getattr_static(function, "__wrapped__", None)) is not None:
            if is_async(function) and not is_async(wrapped):  # This one moves it to a thread.
                return None
            return self.call(wrapped if instance is None else MethodType(wrapped, instance))
        if type(inspect.getattr_static(type(function), "__call__", None)) is FunctionType:
            return self.call(MethodType(type(function).__call__, function))
        return None

    def wait_for(self, value: Any, place: str) -> Any:
        """What awaiting `value` would give."""
        if type(value) is _Coroutine:
            return self._run(value.code)
        if type(value) is _Named and value.library:
            self.note(value.library, place)
        return None

    def note(self, library: str, place: str) -> None:
        self.signs.append(library.lstrip("_") + place)

    def _is_users(self, function: FunctionType) -> bool:
        file = function.__code__.co_filename
        is_installed = "-packages/" in file or file.startswith(sysconfig.get_path("stdlib"))
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        return not is_installed or package == self._package

    def _run(self, code: _Code) -> Any:
        if code not in self._results:
            self._results[code] = None  # A function that calls itself is read once.
            self._results[code] = _Body(self, code).run()
        return self._results[code]


class _Body(ast.NodeVisitor):
    """Reads one function from top to bottom. Visiting an expression gives its value, if known."""

    def __init__(self, reader: _Reader, code: _Code) -> None:
        self._reader, self._code = reader, code
        self._names = dict(code.names)
        self._result: Any = None
        self._probing = False  # The code at hand expects that there may be no asyncio loop.

    def run(self) -> Any:
        node = self._code.node
        if "current_async_library" in ast.dump(node):  # It asks which loop it is on.
            return None
        if isinstance(node, ast.Lambda):
            return self.visit(node.body)
        for statement in node.body:
            self.visit(statement)
        return self._result

    def _place(self, node: ast.expr) -> str:
        return f" ({self._code.file}, line {node.lineno})"

    def _wait_for(self, node: ast.expr) -> Any:
        return self._reader.wait_for(self.visit(node), self._place(node))

    def _assign(self, target: ast.expr | None, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._names[target.id] = value

    def visit_Name(self, node: ast.Name) -> Any:
        return _known(self._names.get(node.id))

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        return None if owner is None else _attribute(owner, node.attr)

    def visit_Call(self, node: ast.Call) -> Any:
        function = self.visit(node.func)
        given = [self.visit(each) for each in (*node.args, *node.keywords)]
        if type(function) is _Named and function.library in ("asyncio", "_asyncio"):
            if function.name.rpartition(".")[2] in _NEED_THE_LOOP and not self._probing:
                self._reader.note("asyncio", self._place(node))
            # These run a coroutine on a loop of their own, and give its plain result.
            if function.name.endswith((".run", ".run_until_complete", ".result")):
                return None
        if isinstance(node.func, ast.Attribute) and node.func.attr in _STARTS_A_TASK and given:
            self._reader.wait_for(self._reader.call(given[0]), self._place(node))
        return self._reader.call(function)

    def visit_Await(self, node: ast.Await) -> Any:
        return self._wait_for(node.value)

    def visit_AsyncFor(self, node: ast.AsyncFor) -> None:
        self._wait_for(node.iter)
        self.generic_visit(node)

    def visit_comprehension(self, node: ast.comprehension) -> None:
        if node.is_async:
            self._wait_for(node.iter)
        self.generic_visit(node)

    def visit_AsyncWith(self, node: ast.AsyncWith) -> None:
        for item in node.items:
            self._wait_for(item.context_expr)
            self._assign(item.optional_vars, None)
        for statement in node.body:
            self.visit(statement)

    def visit_Try(self, node: ast.Try) -> None:
        was_probing = self._probing
        caught = [ast.unparse(handler.type) for handler in node.handlers if handler.type]
        self._probing = was_probing or any("RuntimeError" in each for each in caught)
        self.generic_visit(node)
        self._probing = was_probing

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self._assign(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._assign(node.target, self.visit(node.value) if node.value else None)

    def visit_Return(self, node: ast.Return) -> None:
        if node.value and (value := self.visit(node.value)) is not None:
            self._result = value

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            self._names[alias.asname or name] = _module(name)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        name = "." * node.level + (node.module or "")
        module = _module(resolve_name(name, self._names.get("__package__")))
        for alias in node.names:
            self._names[alias.asname or alias.name] = _attribute(module, alias.name)

    def _define(self, node: _Definition) -> _Code:
        parameters = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        return _Code(node, self._code.file, self._names | dict.fromkeys(parameters))

    def visit_Lambda(self, node: ast.Lambda) -> _Code:
        return self._define(node)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self._names[node.name] = self._define(node)

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> None:
        self.visit_FunctionDef(node)
