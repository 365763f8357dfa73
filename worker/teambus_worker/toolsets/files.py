"""Tools that read and change the files under one folder."""

import contextlib
import itertools
import json
import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

import anyio

from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.ids import new_id
from teambus_protocol.schema.limits import MAX_BODY_BYTES, check_flag
from teambus_protocol.schema.text import encodable
from teambus_worker.documents.charsets import encoding_at
from teambus_worker.tools.options import tool
from teambus_worker.tools.toolset import ToolSet, check_folder
from teambus_worker.toolsets.programs import grep, tethered
from teambus_worker.toolsets.root import Root

_PAGE_CHARS = 24_000
_MAX_NAMES = 300
_MAX_MATCHES = 100
_SEARCH_SECONDS = 20

# Calls run in threads at once, and two edits of one file must both take effect.
_changing = threading.Lock()


class FileManagerToolSet(ToolSet):
    """Files under `path`, the current directory by default. All sessions see the same files.

    Files and folders whose names begin with a dot, such as `.env` and `.git`, are closed unless `hidden` is set.
    """

    def __init__(
        self, name: str = "files", path: str | os.PathLike[str] | None = None, *, hidden: bool = False
    ) -> None:
        super().__init__(name)
        check_folder(type(self).__name__, name, path)
        check_flag("hidden", hidden)
        self._root = Root(Path(path or ".").expanduser(), hidden=hidden)
        if self._root.folder.exists() and not self._root.folder.is_dir():
            raise InvalidInput(f"{self._root.folder} is a file. Give FileManagerToolSet a folder as its path.")

    async def open(self) -> None:
        self._root.folder.mkdir(parents=True, exist_ok=True)

    @tool(idempotent=True)
    def list_files(self, path: str = ".") -> str:
        """List the files and folders in a folder."""
        with _explained(path):
            entries = (entry for entry in sorted(self._root.target(path).iterdir()) if self._root.holds(entry))
            return _listing(map(_described, entries), _MAX_NAMES) or "The folder is empty."

    @tool(idempotent=True)
    def read_file(self, path: str, start_line: int = 1, end_line: int | None = None) -> str:
        """Read a text file, or only some of its lines. The first line is 1."""
        start_line = max(start_line, 1)
        if end_line is not None and end_line < start_line:
            raise ToolError("end_line is before start_line. Leave it out to read to the end.")
        with _explained(path):
            target = self._root.target(path)
            with target.open(encoding=_text_encoding(target, path), errors="replace") as file:
                return _page(file, start_line, end_line)

    @tool
    def write_file(self, path: str, content: str) -> str:
        """Create a text file, or replace all of its content."""
        data = encodable(content).encode()
        with _changing, _explained(path):
            target = self._root.target(path)
            if target.exists():
                _check_regular(target, path)
            target.parent.mkdir(parents=True, exist_ok=True)
            _replace(target, data)
        return f"Wrote {len(data):,} bytes to {path}."

    @tool
    def edit_file(self, path: str, old_text: str, new_text: str) -> str:
        """Replace old_text with new_text in a file. old_text must appear exactly once."""
        with _changing, _explained(path):
            target = self._root.target(path)
            if target.stat().st_size > MAX_BODY_BYTES:
                raise ToolError(f"{path} is over 16 MiB, too large to edit with this tool.")
            encoding = _text_encoding(target, path)
            text = target.read_bytes().decode(encoding, "surrogateescape")
            if text.count("\r\n") * 2 > text.count("\n"):  # The model was shown these line ends as "\n".
                old_text, new_text = (t.replace("\r\n", "\n").replace("\n", "\r\n") for t in (old_text, new_text))
            if not old_text or old_text not in text:
                raise ToolError(f"old_text is not in {path}. Read the file and copy the text exactly.")
            if (count := text.count(old_text)) > 1:
                raise ToolError(f"old_text is in {path} {count} times. Include more of the text around it.")
            try:
                _replace(target, text.replace(old_text, new_text).encode(encoding, "surrogateescape"))
            except UnicodeEncodeError:
                raise ToolError(f"{path} is in {encoding}, which cannot hold new_text. Use write_file.") from None
        return f"Edited {path}."

    @tool
    def move_file(self, source: str, destination: str) -> str:
        """Move or rename a file or folder."""
        with _changing, _explained(source):
            old = self._root.entry(source)
            old.lstat()
            into_folder = destination.endswith("/") or self._root.target(destination).is_dir()
            new = self._root.entry(str(Path(destination, old.name)) if into_folder else destination)
            if os.path.lexists(new):
                raise ToolError(f"{self._root.shown(new)} already exists. Delete it first, or choose another name.")
            if new.is_relative_to(old):
                raise ToolError(f"{source} cannot be moved into itself. Choose another destination.")
            new.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(old, new)
        return f"Moved {source} to {self._root.shown(new)}."

    @tool
    def delete_file(self, path: str, recursive: bool = False) -> str:
        """Delete a file or an empty folder. Set recursive to delete a folder and all that is in it."""
        with _changing, _explained(path):
            entry = self._root.entry(path)
            if entry.is_symlink() or not entry.is_dir():
                entry.unlink()
            elif any(map(self._root.hides, entry.rglob(".*"))):
                raise ToolError(f"{path} has hidden files in it, which are closed to you. It was not deleted.")
            elif recursive or not any(entry.iterdir()):
                shutil.rmtree(entry)
            else:
                raise ToolError(f"{path} is a folder with files in it. Set recursive to delete them all.")
        return f"Deleted {path}."

    @tool(idempotent=True)
    def find_files(self, pattern: str) -> str:
        """Find files by name, with a glob pattern such as *.py or src/**/test_*.py."""
        return _listing(map(self._root.shown, self._root.glob(pattern)), _MAX_NAMES) or "No file matches."

    @tool(idempotent=True)
    async def search_files(self, pattern: str, path: str = ".") -> str:
        """Find the lines in files that match some text or a regular expression, in any case."""
        with anyio.move_on_after(_SEARCH_SECONDS):
            files = await anyio.to_thread.run_sync(self._files_under, path, abandon_on_cancel=True)
            request = json.dumps([pattern, files, _MAX_MATCHES + 1]).encode()
            return _listing(await self._grep(request), _MAX_MATCHES) or "No line matches."
        raise ToolError(f"The search took over {_SEARCH_SECONDS} s. Use a simpler pattern or a smaller folder.")

    def _files_under(self, path: str) -> list[str]:
        with _explained(path):
            start = self._root.target(path)
            start.stat()
            return [self._root.shown(file) for file in self._root.files(start)]

    async def _grep(self, request: bytes) -> list[str]:
        command = tethered(sys.executable, "-P", "-m", grep.__name__)
        process = await anyio.open_process(command, stderr=None, cwd=self._root.folder, start_new_session=True)
        assert process.stdin and process.stdout
        try:
            await process.stdin.send(request)
            await process.stdin.aclose()
            lines: list[str] = json.loads(b"".join([data async for data in process.stdout]))
            return lines
        finally:
            # Asked, not killed as anyio would: the tether must live to kill the search.
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
            with anyio.CancelScope(shield=True):
                await process.aclose()


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"There is no {path!r}. Use list_files or find_files to see what there is.") from None
    except OSError as error:
        raise ToolError(f"Cannot use {path!r}: {error.strerror or error}.") from None


def _check_regular(target: Path, path: str) -> None:
    target.stat()
    if target.is_dir():
        raise ToolError(f"{path!r} is a folder. Name a file; list_files shows them.")
    if not target.is_file():  # Opening a named pipe would wait for ever.
        raise ToolError(f"{path!r} is a pipe, socket or device. Name an ordinary file.")


def _text_encoding(target: Path, path: str) -> str:
    _check_regular(target, path)
    if encoding := encoding_at(target):
        return encoding
    raise ToolError(f"{path!r} is a binary file of {target.stat().st_size:,} bytes. Only text can be read or edited.")


def _page(file: TextIO, start: int, end: int | None) -> str:
    shown: list[str] = []
    size = number = 0
    for number, line in enumerate(itertools.islice(_bounded_lines(file), end), 1):
        if number < start:
            continue
        if shown and size + len(line) > _PAGE_CHARS:
            return f"{''.join(shown)}[Lines {start} to {number - 1}. To go on, read with start_line={number}.]"
        shown.append(line)
        size += len(line)
    return "".join(shown) or (f"[The file ends at line {number}.]" if number else "[The file is empty.]")


def _bounded_lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(_PAGE_CHARS):
        rest, skipped = line, 0
        while rest and not rest.endswith("\n"):
            rest = file.readline(_PAGE_CHARS)
            skipped += len(rest.removesuffix("\n"))
        yield f"{line} [{skipped:,} more characters of this line left out.]\n" if skipped else line


def _replace(target: Path, data: bytes) -> None:
    """A reader, or a crash, finds the old content or the new, never a part."""
    draft = target.with_name(f".{new_id()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _described(entry: Path) -> str:
    if entry.is_dir():
        return f"{entry.name}/"
    return f"{entry.name} ({entry.stat().st_size:,} bytes)" if entry.is_file() else entry.name


def _listing(lines: Iterable[str], limit: int) -> str:
    found = list(itertools.islice(lines, limit + 1))
    if len(found) > limit:
        found[limit] = f"[Only the first {limit} are shown. Narrow the path or the pattern.]"
    return "\n".join(found)
