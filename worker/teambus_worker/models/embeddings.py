"""Text as vectors, from a small model that runs on this machine."""

import os
import threading
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from teambus_protocol.schema.errors import InvalidInput, MissingExtra, ModelError
from teambus_protocol.schema.folders import cache_folder
from teambus_protocol.schema.text import encodable, one_line, without_credentials

if TYPE_CHECKING:
    import numpy as np
    from fastembed import TextEmbedding
    from numpy.typing import NDArray

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_TOKENIZER_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_WEIGHTS = "onnx/model_quantized.onnx"
# The model reads only its first few hundred tokens, but the tokenizer would go through megabytes.
_MAX_CHARS = 20_000
_loading = threading.Lock()


def available() -> bool:
    """Whether the `embeddings` extra is installed."""
    return find_spec("fastembed") is not None


class Embedder:
    """A mean-pooled sentence model, loaded once in each process when it is first used.

    Args:
        model: A Hugging Face repository, or a folder, that holds a tokenizer and `onnx/model_quantized.onnx`.
    """

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        if not isinstance(model, str) or not model:
            raise InvalidInput(f"The embedding model must be a name such as {DEFAULT_MODEL!r}, not {model!r}.")
        self.model = model

    def __repr__(self) -> str:
        return f"Embedder({self.model!r})"

    def embed(self, texts: Iterable[str]) -> "NDArray[np.float32]":
        """A row of length 1 for each text. This blocks, so keep it off the event loop."""
        if not available():
            raise MissingExtra.of("Embedding text", "embeddings")
        import numpy as np

        with _loading:
            session, dimensions = _load(self.model)
        rows = session.embed([encodable(text[:_MAX_CHARS]) for text in texts], batch_size=32)
        return np.array(list(rows), dtype=np.float32).reshape(-1, dimensions)


@cache
def _load(model: str) -> tuple["TextEmbedding", int]:
    # Both are read on import; onnxruntime reports its own start before any call could stop it.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import onnxruntime  # type: ignore[import-untyped]
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    onnxruntime.disable_telemetry_events()
    folder = Path(model) if Path(model).is_dir() else _download(model)
    name = f"teambus/{os.urandom(8).hex()}"  # fastembed refuses a name that it has seen, even after a failed load.
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=model), dim=0, model_file=_WEIGHTS)
    try:
        session = TextEmbedding(name, cache_dir=str(folder), specific_model_path=str(folder))
        return session, len(next(iter(session.embed(["size"]))))
    except Exception as error:
        raise ModelError(
            f"Cannot load the embedding model in {folder}: {one_line(str(error), 200)}. "
            f"It needs {_WEIGHTS} and a tokenizer; if it was downloaded, delete it to get a fresh copy."
        ) from None


def _download(repository: str) -> Path:
    """The model's folder in the cache. fastembed's own download would sleep for 40 s before it reported a failure."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    folder, paths = cache_folder() / "embeddings", []
    try:
        for name in (*_TOKENIZER_FILES, _WEIGHTS):
            cached = try_to_load_from_cache(repository, name, cache_dir=folder)
            paths.append(cached if isinstance(cached, str) else hf_hub_download(repository, name, cache_dir=folder))
    except Exception as error:
        raise ModelError(
            f"Cannot download the embedding model {repository!r} into {folder}: "
            f"{one_line(without_credentials(str(error)), 160)} Check the name and the network, "
            "or give the path of a folder that holds the model."
        ) from None
    return Path(paths[0]).parent
