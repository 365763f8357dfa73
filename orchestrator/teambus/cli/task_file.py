"""Reading the tasks of `teambus submit --file`, from files as people save them."""

import csv
import itertools
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, TextIO

import msgspec

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import MAX_BODY_BYTES, check_id, check_message
from teambus_protocol.schema.text import one_line
from teambus_protocol.telemetry.logs import log
from teambus_worker.documents.charsets import encoding_at

_MAX_REPORTED = 10
_HEADER_WITHIN = 50
_MAX_LINE_CHARS = 6 * MAX_BODY_BYTES + 65_536  # The longest message, with each byte escaped as JSON may.
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_SPREADSHEET_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_FIELDS = {"message": "message", "session": "session", "sessionid": "session", "id": "id", "taskid": "id"}


class Row(msgspec.Struct):
    line: int
    """Where the row starts in the file, counting from 1."""
    message: str
    session: str | None
    id: str | None


class _Fault(NamedTuple):
    line: int
    problem: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.problem}"


_Entries = Iterator[Row | _Fault]


def read_rows(path: Path) -> Iterator[Row]:
    """The file's rows, one at a time. Call `check_file` first, to refuse a bad file before any row is used."""
    for entry in _entries(path):
        if isinstance(entry, _Fault):
            raise InvalidInput(f"{path}, {entry}")
        yield entry


def check_file(path: Path) -> int:
    """The number of rows. Raises `InvalidInput`, listing the first bad ones, if any is bad."""
    rows = bad = 0
    shown: list[str] = []
    for entry in _unique(_entries(path, warn=True)):
        if isinstance(entry, Row):
            rows += 1
        elif (bad := bad + 1) <= _MAX_REPORTED:
            shown.append(f"\n  {entry}")
    if bad:
        more = f"\n  and {bad - len(shown):,} more." if bad > len(shown) else ""
        count = "1 bad row" if bad == 1 else f"{bad:,} bad rows"
        raise InvalidInput(f"{path} has {count}, so nothing was submitted:{''.join(shown)}{more}")
    if not rows:
        raise InvalidInput(f"{path} holds no tasks. Put one message on each row.")
    return rows


def _unique(entries: _Entries) -> _Entries:
    with closing(sqlite3.connect("")) as seen:  # With no name it spills to a temporary file, and memory stays flat.
        seen.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, line INTEGER) WITHOUT ROWID")
        for entry in entries:
            if isinstance(entry, Row) and entry.id is not None:
                seen.execute("INSERT OR IGNORE INTO ids VALUES (?, ?)", (entry.id, entry.line))
                (first,) = seen.execute("SELECT line FROM ids WHERE id = ?", (entry.id,)).fetchone()
                if first != entry.line:
                    problem = f"The id {one_line(entry.id)!r} is also on line {first}. Give each task its own."
                    entry = _Fault(entry.line, problem)
            yield entry


def _entries(path: Path, warn: bool = False) -> _Entries:
    try:
        parse = _parser(path)
        if not (encoding := encoding_at(path)):
            raise InvalidInput(f"{path} is a binary file, not text. Save it as UTF-8 text.")
        if warn and not encoding.startswith("utf"):
            log().warning("Guessed the encoding; save as UTF-8 to be sure", file=str(path), encoding=encoding)
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            yield from parse(_lines(file))
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except UnicodeError:
        raise InvalidInput(f"{path} is cut short or damaged. Save it again as UTF-8 text.") from None
    except _Unusable as error:
        raise InvalidInput(f"{path} {error}") from None


class _Unusable(Exception):
    """The rest of a sentence about the whole file."""


def _parser(path: Path) -> Callable[[Iterator[str]], _Entries]:
    path.stat()
    if not path.is_file():
        raise _Unusable("is not an ordinary file. Save the tasks in one, because they are read twice.")
    with path.open("rb") as file:
        if path.suffix.lower() in _SPREADSHEETS or file.read(4) in _SPREADSHEET_MARKS:
            raise _Unusable("is a spreadsheet or an archive. Export the sheet as CSV UTF-8.")
    parsers = {".txt": _text, ".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _table, ".tsv": _table}
    if path.suffix.lower() not in parsers:
        raise _Unusable("has an unknown extension. Use .txt (a message on each line), .jsonl, .csv or .tsv.")
    return parsers[path.suffix.lower()]


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(_MAX_LINE_CHARS):
        if len(line) == _MAX_LINE_CHARS:
            raise _Unusable("has a line far over the 16 MiB that a message may have. Put one task on each line.")
        # Files that were joined carry a byte-order mark at each seam, and old Windows tools end with Ctrl-Z.
        yield line.lstrip("\ufeff").removesuffix("\x1a")


def _row(line: int, fields: dict[str, object]) -> Row | _Fault:
    if any(isinstance(value, str) and _UNDECODED.search(value) for value in fields.values()):
        return _Fault(line, "It holds a NUL, or bytes in another encoding. Retype it, and save as UTF-8.")
    try:
        message = check_message("" if fields.get("message") is None else fields["message"])
        return Row(line, message, _id("session id", fields.get("session")), _id("task id", fields.get("id")))
    except InvalidInput as error:
        return _Fault(line, str(error))


def _id(what: str, value: object) -> str | None:
    return None if value is None or value == "" else check_id(what, str(value) if type(value) is int else value)


def _field(name: str) -> str | None:
    return _FIELDS.get(re.sub(r"[\s_*:-]", "", name).lower())


def _text(lines: Iterator[str]) -> _Entries:
    return (_row(number, {"message": line.strip()}) for number, line in enumerate(lines, 1) if line.strip())


def _json_lines(lines: Iterator[str]) -> _Entries:
    return (_json_row(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())


def _json_row(number: int, line: str) -> Row | _Fault:
    remedy = 'Write one object on each line: {"message": "..."}.'
    if line == "[":
        raise _Unusable(f"holds a JSON array, not JSON lines. {remedy}")
    if _UNDECODED.search(line):
        return _row(number, {"message": line})
    try:
        value = msgspec.json.decode(line)
    except (msgspec.MsgspecError, RecursionError) as error:
        return _Fault(number, f"It is not valid JSON ({one_line(str(error))}). {remedy}")
    if isinstance(value, str):
        return _row(number, {"message": value})
    pairs = [(name, item) for key, item in value.items() if (name := _field(key))] if isinstance(value, dict) else []
    if twice := _repeated(name for name, _ in pairs):
        return _Fault(number, f"It gives the {twice} twice. Keep one.")
    return _row(number, dict(pairs)) if "message" in dict(pairs) else _Fault(number, f'It has no "message". {remedy}')


def _table(lines: Iterator[str]) -> _Entries:
    above, delimiter, columns = _header(lines)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BODY_BYTES))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        number = above + reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            yield _Fault(number, _quote_problem(str(error)))
            continue
        names = [_field(cell) for cell in cells[: len(columns)] if len(cell) < 20]
        if not any(cells) or (len(columns) > 1 and names == columns):  # Joined files repeat their header.
            continue
        if any(cells[len(columns) :]):
            yield _Fault(number, f"It has more cells than the header. Put quotes around text that holds {delimiter!r}.")
        else:
            yield _row(number, {name: cell for name, cell in zip(columns, cells, strict=False) if name})


def _header(lines: Iterator[str]) -> tuple[int, str, list[str | None]]:
    """Reads through the header, and gives its line number, the delimiter and each column's field."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    first = ""
    for number, line in itertools.islice(filled, _HEADER_WITHIN):
        first = first or line
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:65_536]], delimiter=delimiter, skipinitialspace=True))
            columns = [_field(cell) for cell in cells]
            if "message" not in columns:
                continue
            if twice := _repeated(filter(None, columns)):
                raise _Unusable(f"has two columns for the {twice}, on line {number}. Rename or remove one.")
            # With one column, nothing shows which delimiter the file's maker would have quoted.
            if len(cells) == 1:
                return number, _NO_DELIMITER, columns
            # Text under a nameless last column is more likely the tail of a message with an unquoted delimiter.
            return number, delimiter, columns[: max(at for at, cell in enumerate(cells) if cell.strip()) + 1]
    if not first:
        raise _Unusable("holds no tasks. Write a header with a 'message' column, then one task on each row.")
    raise _Unusable(
        f"has no 'message' column: it starts with {one_line(first)!r}. Add a header that names one, and if you "
        "like, 'session' and 'id'."
    )


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, following in itertools.pairwise(sorted(names)) if name == following), None)


def _quote_problem(error: str) -> str:
    if "end of data" in error:
        return "A quote that opens here is never closed. Close it."
    if "field limit" in error:
        return "A cell is over 16 MiB, or a quote that opens here is never closed. Shorten or close it."
    return 'A quote is not closed, or text follows it. Quote the whole cell, and write "" for a quote inside it.'
