"""`output_type`: asking for an answer of a given type, and checking it."""

import contextlib
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_plain
from teambus_protocol.schema.results import Result
from teambus_protocol.schema.text import json_text
from teambus_worker.tools.results import as_text
from teambus_worker.tools.types import JsonType

_FENCED = re.compile(r"```(?:json)?\s*(.*?)```", re.DOTALL)


class OutputType:
    def __init__(self, annotation: Any, used_as: str = "an output_type") -> None:
        try:
            self._type = JsonType(annotation)
        except TypeError as error:
            raise InvalidInput(
                f"Cannot use {annotation!r} as {used_as}: {error}. Give a dataclass, msgspec or pydantic type."
            ) from None
        self.schema = self._type.schema

    def parse(self, answer: str) -> Any:
        """The answer as a value of the type. A `ValueError` says, for the model to read, what is wrong with it."""
        fenced = _FENCED.search(answer)
        braced = answer[answer.find("{") : answer.rfind("}") + 1]
        problems = []
        bracketed = answer[answer.find("[") : answer.rfind("]") + 1] if self.schema.get("type") == "array" else ""
        for text in (answer, fenced[1] if fenced else "", bracketed, braced):
            try:
                value = msgspec.json.decode(text)
            except (msgspec.DecodeError, RecursionError) as error:
                problems.append(error)
                continue
            check_plain("answer", value)
            return self._type.convert(value)
        if self.schema.get("type") == "string":  # Text or a choice, which a model rarely puts in quotes.
            return self._type.convert(answer.strip())
        raise ValueError(f"It is not JSON ({problems[0]})")

    def in_result(self, result: Result) -> Result:
        """Returns the result with its output, which crossed the bus as JSON, as a value of the type."""
        value = self.parse(result.content)
        if result.output is not None and self.as_json(result.content) != result.output:
            with contextlib.suppress(ValueError):  # The type makes something up, such as an id.
                if self.as_json(stored := json_text(result.output)) == result.output:
                    value = self.parse(stored)
        return replace(result, output=value)

    def as_json(self, answer: str) -> Any:
        """The checked answer in the form that crosses the bus."""
        return msgspec.json.decode(as_text([self.parse(answer)]))[0]
