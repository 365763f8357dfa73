"""Signatures and annotations on every Python. From 3.14 on, to read one evaluates it, which may raise `NameError`."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def signature_of(fn: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
        return inspect.signature(fn, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)

    def annotations_of(owner: Any) -> dict[str, Any]:
        """If any names what only a type checker has imported, all are given as text."""
        try:
            return dict(getattr(owner, "__annotations__", {}))
        except NameError:
            return get_annotations(owner, format=Format.STRING)

else:

    def signature_of(fn: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
        return inspect.signature(fn, follow_wrapped=follow_wrapped)

    def annotations_of(owner: Any) -> dict[str, Any]:
        return dict(getattr(owner, "__annotations__", {}))
