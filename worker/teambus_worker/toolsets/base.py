"""The base of every toolset."""

import inspect

from teambus_worker.tools import Tool, function_tool, is_marked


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
        members = inspect.getmembers(type(self), inspect.isfunction)
        public = [name for name, _ in members if not name.startswith("_") and not hasattr(ToolSet, name)]
        marked = [name for name, member in members if is_marked(member)]
        return [function_tool(getattr(self, name)) for name in marked or public]
