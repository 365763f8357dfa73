import pytest
from hypothesis import given, strategies as st

from teambus_worker.documents.readers import TYPES_BY_SUFFIX, read_document
from teambus_worker.knowledge.chunks import CHUNK_CHARS, chunks
from tests.worker.knowledge.documents import pdf

MARKDOWN = "Intro\n# Shop\n## Café\nOpen daily.\n```sh\n# no heading\n```\n## Closed ##\n# Staff\nTwo.\n"


def sections(data, suffix):
    return read_document(data, TYPES_BY_SUFFIX.get(suffix.lower(), "text/plain")).sections


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_markdown_is_split_under_its_headings_however_it_was_saved(encoding, newline):
    assert sections(MARKDOWN.replace("\n", newline).encode(encoding), ".MD") == [
        ("", "Intro"),
        ("Shop > Café", "Open daily.\n```sh\n# no heading\n```"),
        ("Shop > Closed", "Closed"),
        ("Staff", "Two."),
    ]


def test_a_stray_nul_or_hard_spaces_do_not_spoil_a_text():
    [(_, text)] = sections("Exported\xa0from a\0 database".encode(), ".txt")
    assert list(chunks(text)) == ["Exported from a database"]


def test_html_gives_what_a_reader_sees():
    html = (
        "<meta charset=koi8-r><style>p {}</style><nav>Menu</nav><h1>Tea &amp; <b>cake</b></h1>"
        "<p>Чай is\n <i>hot</i>.<script>run()</script><br>Mind<table><tr><td>a<td>b</table>"
    )
    [(place, text)] = sections(html.encode("koi8-r"), ".html")
    assert (place, text.split()) == ("Tea & cake", ["Чай", "is", "hot.", "Mind", "|", "a", "|", "b"])


def test_a_pdf_is_split_into_pages():
    assert sections(pdf("One", "Two"), ".pdf") == [("page 1", "One"), ("page 2", "Two")]


@given(st.lists(st.tuples(st.integers(0, 100), st.sampled_from([" ", ". ", "\n", "\n\n"])), max_size=200))
def test_chunks_are_bounded_and_lose_no_word(shape):
    text = "".join(f"w{number}{'x' * length}{gap}" for number, (length, gap) in enumerate(shape))
    pieces = list(chunks(text))
    assert all(0 < len(piece) <= CHUNK_CHARS for piece in pieces)
    assert set(text.split()) <= {word for piece in pieces for word in piece.split()}


def test_text_with_no_spaces_is_still_cut():
    assert [len(piece) for piece in chunks("x" * 2000)] == [1000, 1000, 300]
