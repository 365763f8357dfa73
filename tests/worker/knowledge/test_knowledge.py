import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings, strategies as st

from teambus_protocol.schema.errors import InvalidInput, MissingExtra, ModelError
from teambus_worker.knowledge import Knowledge, index, search_toolset, sources, toolset
from teambus_worker.models.embeddings import Embedder
from tests.support.files import picture, word_file, workbook
from tests.worker.knowledge.documents import pdf
from tests.worker.toolsets.calling import opened


@pytest.fixture(autouse=True)
def docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := Path("docs/more")).mkdir(parents=True)
    Path("docs/shop.md").write_text("# Refunds\nMoney is paid back within 14 days.\n# Hours\nWe open at nine.")
    Path("docs/pets.txt").write_text("Dogs must be kept on a leash in the café.")
    (folder / "site.html").write_text("<p>Parking is free on Sundays.</p><p>東京の人口は多い。</p>")
    (folder / "manual.pdf").write_bytes(pdf("Contents", "Descale the kettle monthly."))
    return folder.parent


def by_words(paths="docs"):
    return Knowledge(paths, index="index.sqlite", embeddings=False)


def found(knowledge, query):
    return [passage.source for passage in knowledge.search(query)]


@pytest.mark.parametrize(
    ("query", "source"),
    [
        ("How do I get a refund?", "docs/shop.md (Refunds)"),
        ("CAFE", "docs/pets.txt"),
        ("parked", "docs/more/site.html"),
        ("人口", "docs/more/site.html"),
        ("kettle", "docs/more/manual.pdf (page 2)"),
    ],
)
def test_each_format_is_found_with_its_source(query, source):
    assert found(by_words(), query) == [source]


def test_the_best_passage_comes_first():
    first, second = by_words().search("nine dogs on a leash")
    assert first.text.startswith("Dogs") and first.score > second.score
    assert len(by_words().search("nine dogs", limit=1)) == 1


def test_files_folders_and_patterns_can_be_mixed_and_may_overlap(docs):
    (docs / "notes.log").write_text("A kettle and dogs")
    knowledge = by_words(["docs/**/*.pdf", docs / "more", "docs/notes.log"])
    assert sorted(found(knowledge, "kettle dogs")) == ["docs/more/manual.pdf (page 2)", "docs/notes.log"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(st.text(st.characters(), max_size=40))
@example('" OR NOT * NEAR( text: ^ - {a} \0 \ud800')
def test_a_query_is_only_ever_text(noise):
    assert "docs/pets.txt" in found(by_words(), f"{noise} leash")


@pytest.mark.parametrize("query", ["", " ", "?!", "zeppelin"])
def test_nothing_matches_nothing(query):
    assert by_words().search(query) == []


def test_common_words_still_find_the_passage_that_has_them_all(docs, monkeypatch):
    monkeypatch.setattr(index, "_MAX_RANKED", 3)
    for number, text in enumerate(["red"] * 5 + ["boat"] * 5 + ["red boat"]):
        (docs / f"n{number:02}.txt").write_text(text)
    assert found(by_words(), "red boat")[0] == "docs/n10.txt"


def test_only_changed_files_are_read_again_and_deleted_ones_are_dropped(docs, monkeypatch):
    running = by_words()
    running.refresh()
    parsed, parse = [], sources.read_document
    monkeypatch.setattr(sources, "read_document", lambda data, suffix: parsed.append(data) or parse(data, suffix))
    (docs / "pets.txt").write_text("Cats roam.")
    (docs / "shop.md").touch()
    (docs / "more/manual.pdf").unlink()
    by_words().refresh()
    assert parsed == [b"Cats roam."]
    assert found(running, "cats") == ["docs/pets.txt"]
    assert found(running, "leash kettle") == []


def test_each_unreadable_file_is_named_and_the_rest_are_indexed(docs, capsys):
    bad = {
        "broken.pdf": b"%PDF-1.4 and no more",
        "locked.pdf": pdf("Secret", password="key"),
        "scan.pdf": pdf(""),
        "binary.txt": bytes(100),
        "empty.md": b"",
        "letter.docx": b"PK\3\4 and no more",
        "photo.png": picture(),
    }
    for name, data in bad.items():
        (docs / name).write_bytes(data)
    (docs / "dangling.md").symlink_to("absent")
    assert found(by_words(["docs", "typo"]), "leash") == ["docs/pets.txt"]
    warnings = capsys.readouterr().err
    assert [name for name in [*bad, "dangling.md", "typo"] if name not in warnings] == []


def test_office_files_and_tables_in_a_folder_are_found(docs):
    (docs / "lease.docx").write_bytes(word_file("The deposit is two months."))
    (docs / "stock.xlsx").write_bytes(workbook(["hinge", 4]))
    (docs / "rates.csv").write_text("Japan,38")
    knowledge = by_words()
    assert [found(knowledge, word) for word in ("deposit", "hinge", "Japan")] == [
        ["docs/lease.docx"],
        ["docs/stock.xlsx"],
        ["docs/rates.csv"],
    ]


def test_processes_that_start_together_share_one_index(docs):
    for number in range(100):
        (docs / f"{number}.txt").write_text(f"widget {number}")
    code = (
        "from teambus_worker.knowledge import Knowledge\n"
        "print(len(Knowledge('docs', index='index.sqlite', embeddings=False).search('widget', 500)))"
    )
    processes = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in range(4)]
    assert [process.communicate()[0] for process in processes] == [b"100\n"] * 4


def test_the_index_is_in_the_users_cache_by_default(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for paths in ("docs", "docs/more"):
        Knowledge(paths, embeddings=False).refresh()
    assert len(list(tmp_path.glob("cache/teambus/knowledge/*.sqlite"))) == 2


def test_a_file_that_is_not_our_index_is_left_alone(docs):
    with closing(sqlite3.connect("theirs.db")) as theirs:
        theirs.execute("CREATE TABLE files (name)")
    for path in (Path("theirs.db"), docs / "shop.md"):
        before = path.read_bytes()
        with pytest.raises(InvalidInput, match="another file as index="):
            Knowledge("docs", index=path, embeddings=False).search("dogs")
        assert path.read_bytes() == before


def test_paths_that_lead_nowhere_are_refused():
    with pytest.raises(InvalidInput, match="found nothing at dcos"):
        by_words("dcos").search("dogs")
    with pytest.raises(InvalidInput, match="one or more"):
        Knowledge([])


def test_embeddings_find_a_passage_that_shares_no_word_with_the_query(docs):
    query = "puppy rules"
    assert found(by_words(), query) == []
    knowledge = Knowledge("docs", index="index.sqlite")
    assert found(knowledge, query)[0] == "docs/pets.txt"
    (docs / "pets.txt").unlink()
    by_words().refresh()
    assert "docs/pets.txt" not in found(knowledge, query)


def test_without_the_embedding_model_words_still_work_unless_it_was_demanded(monkeypatch, capsys):
    def offline(*_):
        raise ModelError("No network.")

    monkeypatch.setattr(Embedder, "embed", offline)
    assert found(Knowledge("docs", index="index.sqlite"), "leash") == ["docs/pets.txt"]
    assert "No network." in capsys.readouterr().err
    with pytest.raises(ModelError):
        Knowledge("docs", index="index.sqlite", embeddings=True).search("leash")
    monkeypatch.setattr(toolset, "available", lambda: False)
    with pytest.raises(MissingExtra, match=r"teambus\[embeddings\]"):
        Knowledge("docs", embeddings=True)


async def test_it_is_a_toolset_that_can_be_copied_even_after_use():
    (knowledge := by_words()).search("dogs")
    async with opened(search_toolset(knowledge, None)) as call:
        assert set(call.tools) == call.idempotent == {"search_knowledge_base"}
        assert await call("search_knowledge_base", query="nine") == "Source: docs/shop.md (Hours)\nWe open at nine."


async def later(query):
    return [{"about": query}]


@pytest.mark.parametrize("retriever", [later, lambda query: [{"about": query}], lambda query: later(query)])
async def test_a_retriever_stands_in(retriever):
    async with opened(search_toolset(by_words(), retriever)) as call:
        assert await call("search_knowledge_base", query="dogs") == '[{"about":"dogs"}]'


def test_with_neither_there_is_no_toolset_and_a_path_is_not_knowledge():
    assert search_toolset(None, None) is None
    with pytest.raises(InvalidInput, match="must be a Knowledge"):
        search_toolset("docs", None)
