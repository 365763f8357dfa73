"""One agent's tools, each under a name of its own."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from teambus_protocol.errors import InvalidInput
from teambus_protocol.ids import tool_name
from teambus_worker.tools import Tool, function_tool
from teambus_worker.toolsets.base import ToolSet


class Toolbox:
    def __init__(self, owner: str, given: Sequence[Callable[..., Any] | ToolSet]) -> None:
        found = [
            (source, tool)
            for source in {id(source): source for source in given}.values()
            for tool in (source.tools() if isinstance(source, ToolSet) else [function_tool(source)])
        ]
        uses = Counter(tool.spec.name for _, tool in found)
        self.tools: dict[str, Tool] = {}
        self.functions: set[str] = set()
        """The tools that are the user's plain functions, not a toolset's."""
        for source, tool in found:
            name = tool.spec.name
            if not isinstance(source, ToolSet):
                self.functions.add(name)
            elif uses[name] > 1 and source.name:
                name = tool_name(f"{source.name}_{name}")
            if name in self.tools:
                raise InvalidInput(f"{owner!r} has two tools called {name!r}. Rename a function, or its toolset.")
            self.tools[name] = replace(tool, spec=msgspec.structs.replace(tool.spec, name=name))
        self.specs = tuple(tool.spec for tool in self.tools.values())

    @staticmethod
    def check_kinds(owner: str, given: Sequence[object]) -> None:
        for source in given:
            if isinstance(source, type) and issubclass(source, ToolSet):
                raise InvalidInput(f"Give {owner!r} an instance of {source.__name__}, not the class.")
            if not (callable(source) or isinstance(source, ToolSet)):
                raise InvalidInput(f"A tool of {owner!r} is {source!r}. Tools are functions or toolsets.")
