"""`search_knowledge_base`, over files or over a function of the user's."""

import functools
import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from teambus_protocol.schema.errors import InvalidInput, MissingExtra, ModelError
from teambus_protocol.schema.folders import cache_folder
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.limits import check_count
from teambus_protocol.telemetry.logs import log
from teambus_worker.knowledge.index import FORMAT, Index, Passage
from teambus_worker.knowledge.sources import synchronise
from teambus_worker.models.embeddings import available
from teambus_worker.tools.invoke import invoke
from teambus_worker.tools.options import needs_approval, tool
from teambus_worker.tools.toolset import ToolSet

if TYPE_CHECKING:
    from teambus_worker.knowledge.vectors import Vectors

_NOTHING = "Nothing in the knowledge base matches. Try other words."
_CANDIDATES = 30
_FUSION_OFFSET = 60  # The customary constant of reciprocal rank fusion.

_Path = str | os.PathLike[str]


class Knowledge(ToolSet):
    """Text, HTML, PDF, mail and office files for a team or an agent to search.

    Args:
        paths: Files, folders and glob patterns, or just one.
        index: The index file, in the user's cache by default. Each set of paths needs its own.
        embeddings: Whether to search by meaning as well as by words. By default, if that extra is installed.
    """

    _index: Index | None
    _vectors: "Vectors | None"

    def __init__(
        self, paths: _Path | Iterable[_Path], *, index: _Path | None = None, embeddings: bool | None = None
    ) -> None:
        super().__init__("knowledge")
        given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if not given or not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in given):
            raise InvalidInput(f"Knowledge takes one or more files, folders or patterns, not {paths!r}.")
        if embeddings and not available():
            raise MissingExtra.of("Knowledge(embeddings=True)", "embeddings")
        self._base = Path.cwd()
        self._paths = [str(Path(path).expanduser()) for path in given]
        self._location = Path(index).expanduser().absolute() if index else None
        self._embeddings = embeddings
        self._forget()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_lock", "_index", "_vectors")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    async def open(self) -> None:
        await anyio.to_thread.run_sync(self.refresh, abandon_on_cancel=True)

    async def close(self) -> None:
        await anyio.to_thread.run_sync(self._close, abandon_on_cancel=True)

    def refresh(self) -> None:
        """Indexes new and changed files, and drops deleted ones. Running workers that share the index see it too."""
        name = digest(str(FORMAT), *sorted(str(self._base / path) for path in self._paths))
        location = self._location or cache_folder() / "knowledge" / f"{name}.sqlite"
        with self._lock:
            index = None
            try:
                index = self._index or Index(location)
                with index.writing():
                    synchronise(index, self._base, self._paths)
                    self._vectors = self._embedded(index)
                self._index = index
            except (sqlite3.Error, OSError) as error:
                raise InvalidInput(
                    f"Cannot use {location} as a knowledge index: {error}. Give another file as index=, or, if this "
                    "is a damaged index, delete it."
                ) from None
            finally:
                if index and index is not self._index:
                    index.close()

    def search(self, query: str, limit: int = 5) -> list[Passage]:
        """The best passages, best first. The first search indexes the files."""
        check_count("limit", limit)
        with self._lock:
            if self._index is None:
                self.refresh()
            assert self._index
            if not query.strip():
                return []
            with self._index.reading():
                rankings = [self._index.matching(query, limit + _CANDIDATES)]
                if self._vectors:
                    rankings.append(self._vectors.nearest(query, limit + _CANDIDATES))
                return [self._passage(score, *self._index.chunk(chunk)) for chunk, score in _fused(rankings)[:limit]]

    @tool(idempotent=True)
    def search_knowledge_base(self, query: str) -> str:
        """Search the documents for a question or a few keywords. Returns passages and their sources."""
        return "\n\n".join(f"Source: {found.source}\n{found.text}" for found in self.search(query)) or _NOTHING

    def _embedded(self, index: Index) -> "Vectors | None":
        if self._embeddings is False or not available():
            return None
        from teambus_worker.knowledge.vectors import Vectors

        try:
            vectors = self._vectors or Vectors(index)
        except ModelError as error:
            if self._embeddings:
                raise
            log().warning("Searching the knowledge base by words alone", reason=str(error))
            return None
        vectors.fill()
        return vectors

    def _passage(self, score: float, path: str, place: str, text: str) -> Passage:
        file = Path(path).relative_to(self._base) if Path(path).is_relative_to(self._base) else path
        return Passage(text, f"{file} ({place})" if place else str(file), score)

    def _close(self) -> None:
        with self._lock:
            if self._index:
                self._index.close()
            self._index = self._vectors = None

    def _forget(self) -> None:
        self._lock = threading.RLock()
        self._index = self._vectors = None


class _Retriever(ToolSet):
    def __init__(self, retrieve: Callable[[str], Any]) -> None:
        super().__init__("knowledge")
        self._retrieve = retrieve

    @tool(idempotent=True)
    async def search_knowledge_base(self, query: str) -> Any:
        """Search the documents for a question or a few keywords."""
        found = await invoke(functools.partial(self._retrieve, query), users_own=False)
        return _NOTHING if found is None or (isinstance(found, str | list | tuple) and not found) else found


def search_toolset(knowledge: Knowledge | None, retriever: Callable[[str], Any] | None) -> ToolSet | None:
    """The toolset that offers `search_knowledge_base`. Given both, the retriever does the searching."""
    if knowledge is not None and not isinstance(knowledge, Knowledge):
        raise InvalidInput(f"knowledge must be a Knowledge, as in Knowledge('docs'), not {type(knowledge).__name__}.")
    if retriever is not None and not callable(retriever):
        raise InvalidInput(f"retriever must be a function that takes a query, not {type(retriever).__name__}.")
    if needs_approval(retriever):
        raise InvalidInput("The retriever needs approval, which only a tool can ask for. Put it in tools=[...].")
    return knowledge if retriever is None else _Retriever(retriever)


def _fused(rankings: list[list[int]]) -> list[tuple[int, float]]:
    """Combines by rank, since BM25 scores and cosines have no common scale."""
    scores: dict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, chunk in enumerate(ranking):
            scores[chunk] += _FUSION_OFFSET / (_FUSION_OFFSET + rank) / len(rankings)
    return sorted(scores.items(), key=lambda entry: -entry[1])
