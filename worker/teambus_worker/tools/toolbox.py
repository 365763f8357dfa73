"""One agent's tools, each under a name of its own."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import tool_name
from teambus_protocol.telemetry.logs import log
from teambus_worker.tools.base import Tool, ToolOptions
from teambus_worker.tools.function import function_tool
from teambus_worker.tools.options import is_decorator
from teambus_worker.tools.toolset import ToolSet

Source = Callable[..., Any] | ToolSet
Declared = Mapping[tuple[int, str], ToolOptions]
"""Each tool's options, by the position of its function or toolset and by its own name."""


class Toolbox:
    """Raises `InvalidInput` for whatever cannot be a tool. `declared` overrides the options that the code has.

    The first of the `spares` whose name is free becomes `spare`. It can be called, but is not among the `specs`.
    """

    def __init__(
        self, owner: str, given: Sequence[Source], declared: Declared | None = None, spares: Sequence[Tool] = ()
    ) -> None:
        self._owner, self._declared, self._spares = owner, declared or {}, spares
        self._sources = list({id(source): source for source in given}.values())
        for source in self._sources:
            if isinstance(source, type) and issubclass(source, ToolSet):
                raise InvalidInput(f"Give {owner!r} an instance of {source.__name__}, not the class.")
            if is_decorator(source):
                raise InvalidInput(f"A tool of {owner!r} is tool(...) without its function. Write tool(...)(function).")
            if not (callable(source) or isinstance(source, ToolSet)):
                raise InvalidInput(f"A tool of {owner!r} is {source!r}. Tools are functions or toolsets.")
        self._name([_tools_of(source) for source in self._sources])

    async def update(self) -> None:
        """Takes in what has changed in toolsets whose tools can change."""
        found = list(self._found)
        for at, source in enumerate(self._sources):
            if isinstance(source, ToolSet) and await source._look_for_changes():
                found[at] = source.tools()
        if found != self._found:
            try:
                self._name(found)
            except InvalidInput as error:
                log().warning("keeping the tools as they were", error=str(error))

    def declared(self) -> Declared:
        found = {(at, tool.spec.name): tool.options for at, tools in enumerate(self._found) for tool in tools}
        return {key: self._options(key, options) for key, options in found.items()}

    def _name(self, found: list[list[Tool]]) -> None:
        uses = Counter(tool.spec.name for tools in found for tool in tools)
        named: dict[str, Tool] = {}
        functions = set()
        for at, (source, tools) in enumerate(zip(self._sources, found, strict=True)):
            for tool in tools:
                name, options = tool.spec.name, self._options((at, tool.spec.name), tool.options)
                if not isinstance(source, ToolSet):
                    functions.add(name)
                elif uses[name] > 1 and source.name:
                    name = tool_name(f"{source.name}_{name}")
                if name in named:
                    raise InvalidInput(
                        f"{self._owner!r} has two tools called {name!r}. Rename a function, or its toolset."
                    )
                named[name] = Tool(msgspec.structs.replace(tool.spec, name=name), tool.bind, options)
        self._found, self.tools, self.specs = found, named, tuple(tool.spec for tool in named.values())
        self.spare = next((tool.spec for tool in self._spares if tool.spec.name not in named), None)
        self.tools |= {tool.spec.name: tool for tool in self._spares if tool.spec is self.spare}
        self.functions = functions
        """The tools that are the user's plain functions, not a toolset's."""

    def _options(self, key: tuple[int, str], own: ToolOptions) -> ToolOptions:
        return self._declared.get(key, own).gated_like(own)


def _tools_of(source: Source) -> list[Tool]:
    return source.tools() if isinstance(source, ToolSet) else [function_tool(source)]
