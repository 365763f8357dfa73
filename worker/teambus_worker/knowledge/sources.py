"""Bringing an index up to date with the files that the user named."""

import glob
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.telemetry.logs import log
from teambus_worker.documents.document import Section, Unreadable
from teambus_worker.documents.readers import SUFFIXES, TYPES_BY_SUFFIX, read_document
from teambus_worker.knowledge.chunks import chunks
from teambus_worker.knowledge.index import Index, Version

_READING = "3 "  # Change this when files are read differently, and an existing index reads them again.
_MAX_FILE_BYTES = 200 * 1024 * 1024


def synchronise(index: Index, base: Path, paths: Sequence[str]) -> None:
    known = index.versions()
    current = {str(file) for file in _files(base, paths) if _update(index, file, known.get(str(file)))}
    for gone in known.keys() - current:
        index.drop(gone)
    if not current:
        log().warning("The knowledge base is empty", paths=", ".join(paths), formats=" ".join(SUFFIXES))


def _files(base: Path, paths: Sequence[str]) -> list[Path]:
    found = {path: _expand(base, path) for path in paths}
    missing = [path for path, files in found.items() if not files and not (base / path).exists()]
    if len(missing) == len(found):
        raise InvalidInput(f"Knowledge found nothing at {', '.join(missing)}, looking from {base}. Check the path.")
    for path in missing:
        log().warning("Nothing is at this path of the knowledge base", path=path)
    return sorted({Path(os.path.normpath(file)) for files in found.values() for file in files})


def _expand(base: Path, path: str) -> list[Path]:
    """A file that is named outright is read whatever its suffix, and so is one that a pattern names by suffix."""
    if (base / path).exists():
        return list(_under(base / path)) if (base / path).is_dir() else [base / path]
    files: list[Path] = []
    for match in (base / name for name in glob.glob(path, root_dir=base, recursive=True)):  # noqa: PTH207
        if match.is_dir():
            files += _under(match)
        elif match.suffix == Path(path).suffix != "" or _is_document(match):
            files.append(match)
    return files


def _under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, onerror=lambda error: _skip(error.filename, str(error.strerror))):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "node_modules"]
        yield from (file for name in names if not name.startswith(".") and _is_document(file := Path(parent, name)))


def _is_document(file: Path) -> bool:
    if file.suffix.lower() not in SUFFIXES:
        _skip(file, "Its suffix is not a document's. If it is text, name it outright or by a pattern.")
    return file.suffix.lower() in SUFFIXES


def _update(index: Index, file: Path, known: Version | None) -> bool:
    """Whether the file is now in the index. One that cannot be read is tried, and named, again each time."""
    try:
        status = file.stat()
        # The change time catches a file that was replaced by one of the same size and date.
        stamp = f"{_READING}{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if known and known.stamp == stamp:
            return True
        if not file.is_file() or status.st_size > _MAX_FILE_BYTES:
            raise Unreadable("It is not an ordinary file of at most 200 MiB. Split it, or leave it out.")
        data = file.read_bytes()
        digest = _READING + hashlib.sha256(data).hexdigest()
        if known and known.digest == digest:
            index.restamp(str(file), stamp)
            return True
        document = read_document(data, TYPES_BY_SUFFIX.get(file.suffix.lower(), "text/plain"))
        for gap in document.gaps:
            log().warning("The knowledge base may lack a part of a file", file=str(file), reason=gap)
        pieces = [Section(place, piece) for place, text in document.sections for piece in chunks(text)]
        if not pieces:
            raise Unreadable("It holds no text. If it should, export it again.")
        index.store(str(file), Version(stamp, digest), pieces)
    except UnicodeEncodeError:
        _skip(file, "Its name is not valid Unicode. Rename it.")
    except (OSError, Unreadable) as error:
        _skip(file, getattr(error, "strerror", None) or str(error))
    else:
        return True
    return False


def _skip(file: object, reason: str) -> None:
    log().warning("Left a file out of the knowledge base", file=str(file), reason=reason)
