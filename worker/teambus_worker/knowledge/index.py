"""The SQLite index: files, their chunks, and each chunk's words and vector."""

import fcntl
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from teambus_worker.documents.document import Section
from teambus_worker.knowledge.terms import indexed, phrases

FORMAT = 1
"""Raise this when the tables, the chunks or `terms.indexed` change."""

_APPLICATION_ID = 0x74626B00 + FORMAT
_MAX_RANKED = 5000  # Ranking costs time for each matching chunk, so this bounds a search.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE files (path TEXT PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL);
CREATE TABLE chunks (id INTEGER PRIMARY KEY AUTOINCREMENT, path TEXT NOT NULL, place TEXT NOT NULL, text TEXT NOT NULL);
CREATE INDEX chunks_by_path ON chunks (path);
CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL);
CREATE VIRTUAL TABLE words USING fts5 (text, content='', tokenize='porter unicode61 remove_diacritics 2');
PRAGMA application_id = {_APPLICATION_ID};
COMMIT;
"""


class Passage(msgspec.Struct, frozen=True):
    text: str
    source: str
    """The file, then its page or headings in brackets."""
    score: float
    """Higher is better, and 1 is first place in every ranking. It says nothing across searches."""


class Version(NamedTuple):
    stamp: str
    """Size and times, which are cheap to compare."""
    digest: str


class Index:
    """One connection, for one thread at a time. Any number of processes may open the same file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._db = sqlite3.connect(path, timeout=60, check_same_thread=False)
        try:
            with self.writing():
                self._prepare()
        except BaseException:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Replicas that start together wait here, and then find the work done. Searches never wait."""
        with Path(f"{self._path}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Every read inside sees the index as it was at one moment."""
        with self._db:
            self._db.execute("BEGIN")
            yield

    def versions(self) -> dict[str, Version]:
        return {path: Version(*rest) for path, *rest in self._db.execute("SELECT path, stamp, digest FROM files")}

    def store(self, path: str, version: Version, pieces: Iterable[Section]) -> None:
        with self._db:
            self._delete(path)
            self._db.execute("INSERT INTO files VALUES (?, ?, ?)", (path, *version))
            for place, text in pieces:
                row = self._db.execute("INSERT INTO chunks VALUES (NULL, ?, ?, ?)", (path, place, text)).lastrowid
                self._db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (row, _words(path, place, text)))

    def restamp(self, path: str, stamp: str) -> None:
        with self._db:
            self._db.execute("UPDATE files SET stamp = ? WHERE path = ?", (stamp, path))

    def drop(self, path: str) -> None:
        with self._db:
            self._delete(path)

    def unembedded(self, after: int, limit: int) -> list[tuple[int, str]]:
        return self._db.execute(
            "SELECT id, trim(place || ' ' || text) FROM chunks"
            " WHERE id > ? AND NOT EXISTS (SELECT 1 FROM vectors WHERE vectors.id = chunks.id) ORDER BY id LIMIT ?",
            (after, limit),
        ).fetchall()

    def store_vectors(self, vectors: Iterable[tuple[int, bytes]]) -> None:
        with self._db:
            self._db.executemany("INSERT INTO vectors VALUES (?, ?)", vectors)

    def vectors(self) -> Iterator[tuple[int, bytes]]:
        return self._db.execute("SELECT id, vector FROM vectors")

    def revision(self) -> tuple[int, int]:
        """Differs after any change, by this connection or by another."""
        return self._db.execute("PRAGMA data_version").fetchone()[0], self._db.total_changes

    def chunk(self, chunk_id: int) -> tuple[str, str, str]:
        """Its file, its place and its text."""
        return tuple(self._db.execute("SELECT path, place, text FROM chunks WHERE id = ?", (chunk_id,)).fetchone())

    def matching(self, query: str, limit: int) -> list[int]:
        """Chunks with the query's words, best first. Past `_MAX_RANKED` matches, its commonest words are left out."""
        counts = sorted((count, phrase) for phrase in phrases(query) if (count := self._count(phrase)))
        rare, total = [], 0
        for count, phrase in counts:
            if (total := total + count) <= _MAX_RANKED:
                rare.append(phrase)
        if len(rare) == len(counts):
            return self._ranked(" OR ".join(rare), limit) if rare else []
        # Common words still tell chunks apart when they come together.
        together = self._ranked(" AND ".join(phrase for _, phrase in counts[:8]), limit)
        apart = self._ranked(" OR ".join(rare) or counts[0][1], limit) if len(together) < limit else []
        return list(dict.fromkeys(together + apart))[:limit]

    def _count(self, phrase: str) -> int:
        query = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
        return int(self._db.execute(query, (phrase, _MAX_RANKED + 1)).fetchone()[0])

    def _ranked(self, expression: str, limit: int) -> list[int]:
        query = (
            "SELECT rowid FROM (SELECT rowid, bm25(words) AS score FROM words WHERE words MATCH ? LIMIT ?)"
            " ORDER BY score, rowid LIMIT ?"
        )
        return [row for (row,) in self._db.execute(query, (expression, _MAX_RANKED, limit))]

    def _delete(self, path: str) -> None:
        # A table that keeps no copy of the text has to be told the words to forget.
        for row, place, text in self._db.execute("SELECT id, place, text FROM chunks WHERE path = ?", (path,)):
            forget = "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)"
            self._db.execute(forget, (row, _words(path, place, text)))
        self._db.execute("DELETE FROM vectors WHERE id IN (SELECT id FROM chunks WHERE path = ?)", (path,))
        self._db.execute("DELETE FROM chunks WHERE path = ?", (path,))
        self._db.execute("DELETE FROM files WHERE path = ?", (path,))

    def _prepare(self) -> None:
        is_new = not self._db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        if not is_new and self._db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it was made by another program, or another version of teambus")
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        if is_new:
            self._db.executescript(_SCHEMA)


def _words(path: str, place: str, text: str) -> str:
    return indexed(f"{Path(path).stem}\n{place}\n{text}")
