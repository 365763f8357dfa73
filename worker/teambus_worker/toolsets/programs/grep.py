"""Prints the lines that match a pattern, given `[pattern, paths, limit]` as JSON on stdin.

It is a process because a regular expression can run for hours holding the GIL, which would stop every session.
"""

import contextlib
import itertools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from teambus_worker.documents.charsets import encoding_at

SHOWN_CHARS = 200


def matches(pattern: str, paths: list[str]) -> Iterator[str]:
    try:
        expression = re.compile(pattern, re.IGNORECASE)
    except re.error:  # Models search for such text as "total(" without escaping it.
        expression = re.compile(re.escape(pattern), re.IGNORECASE)
    for path in map(Path, paths):
        with contextlib.suppress(OSError):
            if not (encoding := encoding_at(path)):
                continue
            with path.open(encoding=encoding, errors="replace") as file:
                for number, line in enumerate(file, 1):
                    if found := expression.search(line):
                        start = max(0, found.start() - SHOWN_CHARS // 2)
                        yield f"{path}:{number}: {line[start : start + SHOWN_CHARS].strip()}"


if __name__ == "__main__":
    wanted, files, limit = json.load(sys.stdin)
    json.dump(list(itertools.islice(matches(wanted, files), limit)), sys.stdout)
