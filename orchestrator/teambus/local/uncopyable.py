"""Finding the very variable that keeps a job from being copied to its process."""

import functools
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from teambus.local.jobs import CoordinatorJob, WorkerJob
from teambus_worker.tools.deferred import signature_of

_MOST_TRIED = 500


def culprit(job: object, can_copy: Callable[[object], bool]) -> tuple[str, str]:
    """The part of the job that cannot be copied, and the way from it to the object at fault."""
    part, value = next(((name, part) for name, part in _parts(job) if not can_copy(part)), ("The team", None))
    seen, way = {id(value)}, []

    def descend(value: Any) -> bool:
        """Whether the fault is in here. What leads only back to a value that was seen has none of its own."""
        is_only_a_way_back = False
        for name, inner in _contents(value):
            if len(seen) < _MOST_TRIED and not can_copy(inner):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    way.append(name)
                    if descend(inner):
                        return True
                    way.pop()
                is_only_a_way_back = True
        return not is_only_a_way_back

    descend(value)
    return part, "".join(way).removeprefix(", which uses ").removeprefix(".")


def _parts(job: object) -> Iterator[tuple[str, Any]]:
    if isinstance(job, CoordinatorJob):
        yield "The team's policy or output_type", job.code
    elif isinstance(job, WorkerJob):
        for tool in getattr(job.agent, "tools", ()):
            yield f"The tool {getattr(tool, '__name__', type(tool).__name__)!r} of {job.agent.name!r}", tool
        for attribute, what in (("fn", "function"), ("model", "model"), ("output_type", "output_type")):
            yield f"The {what} of {job.agent.name!r}", getattr(job.agent, attribute, None)


def _contents(value: Any) -> Iterator[tuple[str, Any]]:
    """What a value holds, each with the words that lead to it."""
    value = getattr(value, "__wrapped__", value) if hasattr(value, "cache_info") else value
    if inspect.isfunction(value):
        used = {name: value.__globals__[name] for name in _names_in(value.__code__) if name in value.__globals__}
        used |= inspect.getclosurevars(value).nonlocals
        used |= {p.name: p.default for p in signature_of(value, follow_wrapped=False).parameters.values()}
        yield from ((f", which uses {name}", inner) for name, inner in used.items())
    elif inspect.ismethod(value):
        yield from ((".self", value.__self__), ("", value.__func__))
    elif isinstance(value, functools.partial):
        yield "", value.func
        yield from ((f".args[{at}]", inner) for at, inner in enumerate(value.args))
        yield from ((f".{name}", inner) for name, inner in value.keywords.items())
    elif isinstance(value, dict):
        yield from ((f"[{key!r}]", inner) for key, inner in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{at}]", inner) for at, inner in enumerate(value))
    elif not inspect.ismodule(value):
        attributes = getattr(value, "__dict__", {})
        machinery = ("__dict__", "__weakref__", "_abc_impl")
        yield from ((f".{name}", inner) for name, inner in attributes.items() if name not in machinery)
        if not inspect.isclass(value):
            yield "", type(value)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
