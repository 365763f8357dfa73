"""One line of `teambus doctor`'s report."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
