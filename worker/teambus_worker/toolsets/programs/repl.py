"""Runs a model's code, one JSON string a line from stdin: `repl.py END_MARK MEMORY_BYTES`.

All that the code prints goes to stdout, then its value or its traceback, then the mark.
"""

import ast
import contextlib
import importlib
import inspect
import json
import linecache
import os
import resource
import signal
import sys
import traceback
import types
from typing import Any


def evaluate(source: str, filename: str, names: dict[str, Any]) -> object:
    """Runs `source`, and gives the value of its last statement if that is an expression."""
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    tree = compile(source, filename, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    assert isinstance(tree, ast.Module)
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr):
        return execute(compile(tree, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    tree.body.pop()
    execute(compile(tree, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    return execute(compile(ast.Expression(last.value), filename, "eval", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)


def execute(code: types.CodeType, names: dict[str, Any]) -> object:
    value = eval(code, names)
    if code.co_flags & inspect.CO_COROUTINE:
        import asyncio

        return asyncio.run(value)
    return value


def outcome(source: str, filename: str, names: dict[str, Any]) -> str:
    importlib.invalidate_caches()  # The model may have written a module since the last call.
    try:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            value = evaluate(source, filename, names)
            return "" if value is None else repr(value)
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except SystemExit as stop:
        return f"SystemExit: {stop.code}" if stop.code else ""
    except BaseException as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
        return "".join(report.format())


def main(mark: str, memory: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Not RLIMIT_AS, which also counts the address space that threads and libraries only reserve.
    with contextlib.suppress(ValueError):  # A lower limit already holds, or the system has none.
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    # Private copies, so that code which reads stdin or closes stdout cannot break the exchange.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.argv[:] = [""]
    sys.path.insert(0, "")
    pid = os.getpid()
    for number, line in enumerate(requests, 1):
        text = outcome(json.loads(line), f"<call {number}>", vars(module))
        if os.getpid() != pid:  # The code forked, and this is its child.
            os._exit(0)
        replies.write((text + mark).encode(errors="replace"))
        replies.flush()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
