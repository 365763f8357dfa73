"""Tool calls put together from streamed fragments, whose indexes and ids cannot be trusted."""

from dataclasses import dataclass, field

from teambus_protocol.schema.ids import new_call_id
from teambus_protocol.schema.messages import Json, ToolCall, ToolSpec
from teambus_protocol.schema.text import encodable
from teambus_worker.models.arguments import parse_arguments
from teambus_worker.models.lenient_json import encode, storable
from teambus_worker.models.openai.prompt import REPLAYED


@dataclass(slots=True)
class _Draft:
    index: object
    id: object = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    def is_whole(self) -> bool:
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return False
        return parse_arguments("".join(self.arguments), None, repair=False) is not None


class CallFragments:
    def __init__(self, tools: tuple[ToolSpec, ...]) -> None:
        self._tools = tools
        self._drafts: list[_Draft] = []

    def __bool__(self) -> bool:
        return bool(self._drafts)

    def add(self, fragment: Json) -> None:
        function = fragment.get("function")
        if not isinstance(function, dict):
            function = {}
        index, id, name = fragment.get("index"), fragment.get("id"), str(function.get("name") or "")
        given = function.get("arguments")
        arguments = given if isinstance(given, str) else "" if given is None else encode(given).decode()
        draft = self._continued(index, id, name, arguments)
        if draft is None:
            draft = _Draft(index)
            self._drafts.append(draft)
        draft.id = draft.id or id
        if name != draft.name:
            draft.name += name
        if arguments:
            if draft.arguments == ["{}"] and arguments.strip():  # A placeholder, sent ahead of the real ones.
                draft.arguments.clear()
            draft.arguments.append(arguments)
        draft.extra |= {key: value for key, value in fragment.items() if key in REPLAYED and value}

    def finish(self, cut_off: bool) -> tuple[ToolCall, ...]:
        drafts = [draft for draft in self._drafts if draft.name or draft.arguments]
        return tuple(self._call(draft, cut_off and draft is drafts[-1]) for draft in drafts)

    def _continued(self, index: object, id: object, name: str, arguments: str) -> _Draft | None:
        """The call that a fragment belongs to, or None if it starts one."""
        candidates = [draft for draft in reversed(self._drafts) if index is None or draft.index == index]
        if not candidates:
            return None
        draft = next((draft for draft in candidates if id and draft.id == id), candidates[0])
        if id and draft.id and id != draft.id:
            # Some servers make up an id for each fragment; those that follow the first have no name.
            return draft if arguments and not name else None
        if not name or not draft.name:
            return draft
        if name == draft.name:
            return None if draft.is_whole() and (arguments or id) else draft
        joined = draft.name + name
        return draft if not draft.arguments and any(tool.name.startswith(joined) for tool in self._tools) else None

    def _call(self, draft: _Draft, cut_off: bool) -> ToolCall:
        name, text = encodable(draft.name.strip()), encodable("".join(draft.arguments))
        tool = next((tool for tool in self._tools if tool.name == name), None)
        arguments = parse_arguments(text, tool, repair=not cut_off)
        malformed = (text or "(cut off before its arguments)") if arguments is None else None
        extra = (storable(draft.extra) or {}) if draft.extra else {}
        return ToolCall(new_call_id(), name, arguments or {}, malformed, extra)
