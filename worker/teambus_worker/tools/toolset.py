"""The base of every toolset."""

import dataclasses
import functools
import inspect
import os
from typing import Any

import msgspec

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import tool_name
from teambus_worker.tools.base import Tool
from teambus_worker.tools.function import function_tool
from teambus_worker.tools.options import is_marked, options_of


class ToolSet:
    """Tools that belong together. Subclass it, and mark each method that is a tool with `@tool`.

    With none marked, every public method is a tool. One instance serves all sessions at once, so keep what belongs
    to a session in `ToolContext.context`. A toolset is copied to its worker: make connections in `open`.
    """

    name: str = ""

    def __init__(self, name: str = "") -> None:
        self.name = name

    async def open(self) -> None:
        """Called in the worker before its first turn."""

    async def close(self) -> None:
        """Called in the worker when it stops, once for each `open`."""

    def tools(self) -> list[Tool]:
        """The tools on offer. Asked again after `open`."""
        definitions: dict[str, list[object]] = {}
        for cls in type(self).__mro__[:-1]:
            for name, value in vars(cls).items():
                definitions.setdefault(name, []).append(value)
        methods = {name: found for name, found in sorted(definitions.items()) if _is_method(found[0])}
        # A method that overrides a marked one is a tool too, and needs approval if that one does.
        marked = [
            name for name, found in methods.items() if any(_is_method(each) and is_marked(each) for each in found)
        ]
        # An unmarked class method is usually a constructor.
        own = [name for name in methods if not name.startswith("_") and not hasattr(ToolSet, name)]
        public = [name for name in own if not isinstance(methods[name][0], classmethod)]
        return [_tool_of(getattr(self, name), name, methods[name]) for name in marked or public]

    async def _look_for_changes(self) -> bool:
        """Whether `tools` may now give something else. Called before each model call."""
        return False


def check_folder(toolset: str, name: object, path: object) -> None:
    """A toolset that works in a folder would otherwise take either mistake for the whole current one."""
    if isinstance(name, os.PathLike) or (path is None and (str(name).startswith((".", "~")) or "/" in str(name))):
        raise InvalidInput(f"The first argument of {toolset} is its name. Write {toolset}(path={str(name)!r}).")
    if isinstance(path, str) and not path.strip():
        raise InvalidInput(f"The path of {toolset} is empty. Name a folder, or give '.' for the current one.")


def _is_method(value: object) -> bool:
    is_decorated = hasattr(type(value), "__get__") and callable(inspect.getattr_static(value, "__wrapped__", None))
    is_descriptor = isinstance(value, staticmethod | classmethod | functools.partialmethod)
    return inspect.isfunction(value) or is_descriptor or is_decorated


def _tool_of(method: Any, name: str, definitions: list[object]) -> Tool:
    tool = function_tool(method)
    if isinstance(method, functools.partial):  # A partial method has no name but the one that its class gives it.
        tool = dataclasses.replace(tool, spec=msgspec.structs.replace(tool.spec, name=tool_name(name)))
    inherited = (options_of(each) for each in definitions if _is_method(each))
    return dataclasses.replace(tool, options=tool.options.gated_like(*inherited))
