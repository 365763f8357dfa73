"""Search by meaning: an index's vectors, held in memory."""

import numpy as np

from teambus_worker.knowledge.index import Index
from teambus_worker.models.embeddings import Embedder

_BATCH = 128
_MIN_SIMILARITY = 0.2  # Below this the default model's neighbours are unrelated, and would only mislead.


class Vectors:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._embedder = Embedder()
        self._embedder.embed(["ready"])  # A model that cannot be had fails here, and not in a search.
        self._revision: tuple[int, int] | None = None
        self._ids: list[int] = []
        self._matrix = np.empty((0, 0), np.float32)

    def fill(self) -> None:
        """Embeds the chunks that have no vector. Each batch is stored, so an interrupted run loses little."""
        last = 0
        while batch := self._index.unembedded(last, _BATCH):
            rows = self._embedder.embed([text for _, text in batch])
            self._index.store_vectors((chunk, row.tobytes()) for (chunk, _), row in zip(batch, rows, strict=True))
            last = batch[-1][0]
        self._load()

    def nearest(self, query: str, limit: int) -> list[int]:
        self._load()
        if not self._ids:
            return []
        # Not `@`: BLAS would spread this over threads, which stall each other on a busy machine.
        similarity = np.einsum("ij,j->i", self._matrix, self._embedder.embed([query])[0])
        best = np.argpartition(-similarity, min(limit, len(self._ids)) - 1)[:limit]
        return [self._ids[at] for at in best[np.argsort(-similarity[best])] if similarity[at] >= _MIN_SIMILARITY]

    def _load(self) -> None:
        if (revision := self._index.revision()) == self._revision:
            return
        ids, packed = [], bytearray()
        for chunk, vector in self._index.vectors():
            ids.append(chunk)
            packed += vector
        self._revision, self._ids = revision, ids
        if ids:
            self._matrix = np.frombuffer(packed, np.float32).reshape(len(ids), -1)
