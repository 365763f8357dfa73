"""Times `Knowledge.search` over 50,000 chunks, by words alone and with embeddings.

The text is synthetic, with Zipf-distributed words as in real language. The chunks' vectors are random, since a scan
costs the same whatever they hold; each query is embedded by the real model.
"""

import argparse
import itertools
import random
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from teambus_worker.knowledge import Knowledge
from teambus_worker.knowledge.index import Index
from teambus_worker.models.embeddings import Embedder

VOCABULARY = 50_000
WORDS_PER_CHUNK = 120
CHUNKS_PER_FILE = 50
QUERIES = 200

chance = random.Random(0)
WORDS = ["".join(chance.choices("bcdfghklmnprtaeiou", k=chance.randint(3, 8))) for _ in range(VOCABULARY)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))


def sentence(words: int) -> str:
    return " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=words))


def write_documents(folder: Path, chunks: int) -> None:
    folder.mkdir()
    for number in range(chunks // CHUNKS_PER_FILE):
        text = "\n\n".join(sentence(WORDS_PER_CHUNK) for _ in range(CHUNKS_PER_FILE))
        (folder / f"{number}.txt").write_text(text)


def store_random_vectors(path: Path) -> int:
    with closing(Index(path)) as index:
        ids = [chunk for chunk, _ in index.unembedded(after=0, limit=-1)]
        vectors = np.random.default_rng(0).standard_normal((len(ids), Embedder().embed(["a"]).shape[1]), np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        index.store_vectors(zip(ids, map(bytes, vectors), strict=True))
    return len(ids)


def seconds_to_refresh(knowledge: Knowledge) -> float:
    start = time.perf_counter()
    knowledge.refresh()
    return time.perf_counter() - start


def report(label: str, knowledge: Knowledge, queries: list[str]) -> None:
    times = []
    for query in queries:
        start = time.perf_counter()
        knowledge.search(query)
        times.append((time.perf_counter() - start) * 1000)
    p95 = statistics.quantiles(times, n=20)[-1]
    print(f"{label:46} median {statistics.median(times):5.1f} ms   p95 {p95:5.1f} ms   max {max(times):5.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=50_000)
    chunks = parser.parse_args().chunks
    kinds = {
        "2 to 12 words": [sentence(chance.randint(2, 12)) for _ in range(QUERIES)],
        "only the commonest words": [" ".join(chance.sample(WORDS[:20], chance.randint(1, 8))) for _ in range(QUERIES)],
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder, index = Path(scratch, "docs"), Path(scratch, "index.sqlite")
        write_documents(folder, chunks)
        by_words = Knowledge(folder, index=index, embeddings=False)
        first, again = seconds_to_refresh(by_words), seconds_to_refresh(by_words)
        print(f"{store_random_vectors(index):,} chunks indexed in {first:.1f} s; {again:.2f} s with nothing changed")
        combined = Knowledge(folder, index=index, embeddings=True)
        combined.refresh()
        for (mode, knowledge), (kind, queries) in itertools.product(
            [("words", by_words), ("with embeddings", combined)], kinds.items()
        ):
            report(f"{mode}, {kind}", knowledge, queries)


if __name__ == "__main__":
    main()
