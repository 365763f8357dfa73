"""Words as a PDF really lays them out."""

import importlib.metadata

import pytest

from teambus import Knowledge
from tests.worker.knowledge.documents import pdf


def found(folder, document, query):
    (folder / "terms.pdf").write_bytes(document)
    knowledge = Knowledge(folder / "terms.pdf", index=folder / "index.sqlite", embeddings=False)
    return [passage.text for passage in knowledge.search(query)]


@pytest.mark.parametrize(
    ("laid_out", "query", "text"),
    [
        ("Ask for reim-\nbursement today.", "reimbursement", "Ask for reimbursement today."),
        ("REIM-\nBURSEMENT", "reimbursement", "REIMBURSEMENT"),
        ("W A R R A N T Y  terms", "warranty", "WARRANTY terms"),
        ("The \\256nal offer at the caf\\302e", "cafe", "The final offer at the café"),
        ("A well-\nknown, well-known fact", "known", "A well-known, well-known fact"),
        ("The Anglo-\nSaxon age", "saxon", "The Anglo-Saxon age"),
    ],
)
def test_a_word_is_found_as_it_was_written(tmp_path, laid_out, query, text):
    assert [" ".join(passage.split()) for passage in found(tmp_path, pdf(laid_out), query)] == [text]


@pytest.mark.parametrize("algorithm", ["RC4-128", "AES-128", "AES-256"])
def test_a_pdf_that_is_encrypted_with_no_password_is_read(tmp_path, algorithm):
    assert found(tmp_path, pdf("Two years.", password="", algorithm=algorithm), "years") == ["Two years."]


def test_the_pdf_extra_can_decrypt():
    assert any(needed.startswith("pypdf[crypto]") for needed in importlib.metadata.requires("teambus"))
