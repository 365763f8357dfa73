import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from teambus_protocol.schema.errors import MissingExtra, ModelError
from teambus_worker.models import embeddings
from teambus_worker.models.embeddings import Embedder


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_texts_that_mean_the_same_are_close():
    vectors = Embedder().embed(["Where is my parcel?", "Track a delivery", "The moons of Jupiter"])
    assert (vectors.dtype, vectors.shape) == (np.float32, (3, 384))
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-4)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.2


@pytest.mark.parametrize("texts", [[], [""], ["\ud800"], ["word " * 1_000_000]], ids=["none", "empty", "odd", "long"])
def test_any_texts_give_a_row_each_after_pickling(texts):
    assert pickle.loads(pickle.dumps(Embedder())).embed(texts).shape == (len(texts), 384)


def test_a_cached_model_needs_no_network():
    Embedder().embed(["cached"])
    code = "from teambus_worker.models.embeddings import *; print(Embedder().embed(['a']).shape)"
    assert python(code, HF_HUB_OFFLINE="1") == "(1, 384)\n"


def test_a_failed_download_names_the_model_and_the_remedy(tmp_path):
    code = "from teambus_worker.models.embeddings import *; Embedder().embed(['a'])"
    last_line = python(code, HF_HUB_OFFLINE="1", XDG_CACHE_HOME=str(tmp_path)).splitlines()[-1]
    assert "ModelError: Cannot download the embedding model 'Xenova" in last_line
    assert "folder that holds the model" in last_line


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(ModelError, match="Cannot load"):
        Embedder(str(tmp_path)).embed(["a"])


def test_asking_whether_it_is_available_imports_nothing():
    code = "import sys; from teambus_worker.models.embeddings import *; print(available(), 'numpy' in sys.modules)"
    assert python(code) == "True False\n"


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(embeddings, "available", lambda: False)
    with pytest.raises(MissingExtra, match=r"teambus\[embeddings\]"):
        Embedder().embed(["a"])
