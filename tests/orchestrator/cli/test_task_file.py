import csv
import io
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from teambus.cli.task_file import Row, check_file, read_rows
from teambus_protocol.schema.errors import InvalidInput

TABLE = 'Orders, March\n\n ID ,Note,MESSAGE,Session ID\n007,x,"Café, ""hot""\nand fresh",s\n,,,\n,,Tea\n'


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def rows(path):
    found = list(read_rows(path))
    assert check_file(path) == len(found)
    return found


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_table_reads_the_same_however_it_was_saved(saved, encoding, newline, delimiter):
    path = saved("tasks.CSV", TABLE.replace(",", delimiter).replace("\n", newline).encode(encoding))
    assert rows(path) == [Row(4, f'Café{delimiter} "hot"\nand fresh', "s", "007"), Row(7, "Tea", None, None)]


def test_a_single_column_needs_no_quotes(saved):
    path = saved("tasks.csv", 'message\nHello, you; and you\n"Quoted, too"\n')
    assert [row.message for row in rows(path)] == ["Hello, you; and you", "Quoted, too"]


def test_files_that_were_joined_read_as_one(saved):
    path = saved("tasks.tsv", "\ufeffid\tmessage\n1\ta\n\ufeffid\tmessage\n2\tb\n")
    assert [row.id for row in rows(path)] == ["1", "2"]


def test_text_has_a_message_on_each_line(saved):
    assert rows(saved("tasks.txt", "one, two\n \n three")) == [
        Row(1, "one, two", None, None),
        Row(3, "three", None, None),
    ]


def test_json_lines_are_objects_or_strings(saved):
    path = saved("tasks.jsonl", '{"Message": "a", "id": 0, "session_id": null, "note": 1}\n\n"b"\n')
    assert rows(path) == [Row(1, "a", None, "0"), Row(3, "b", None, None)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('ab é,;"\t\n').map(str.strip).filter(bool), min_size=1), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_wrote_comes_back(saved, messages, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("id", "message"), *enumerate(messages)])
    assert [row.message for row in rows(saved("tasks.csv", text.getvalue()))] == messages


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.csv", "id,message\n1,a\n2, \n", "line 3: The message is empty"),
        ("a.csv", "id,message\n1,a\n1,b\n", "line 3: The id '1' is also on line 2"),
        ("a.csv", 'id,message\n1,"a\n2,b\n', "line 2: A quote that opens here is never closed"),
        ("a.csv", 'id,message\n1,"a\n2,"b"\n', "line 2: A quote is not closed"),
        ("a.csv", "id,message,,\n1,hello, you\n", "line 2: It has more cells than the header"),
        ("a.csv", f"session,message\n{'s' * 257},a\n", "line 2: The session id must be text of 1 to 256"),
        ("a.csv", "id,text\n1,a\n", "no 'message' column: it starts with 'id,text'"),
        ("a.csv", "message,Message\na,b\n", "two columns for the message"),
        ("a.csv", "id,message\n", "holds no tasks"),
        ("a.csv", "", "holds no tasks"),
        ("a.csv", b"PK\x03\x04", "Export the sheet as CSV"),
        ("a.xlsx", "", "Export the sheet as CSV"),
        ("a.jsonl", '"a"\n{"message": \n', "line 2: It is not valid JSON"),
        ("a.jsonl", "[" * 100_000, "line 1: It is not valid JSON"),
        ("a.jsonl", '[{"message": "a"}]', 'line 1: It has no "message"'),
        ("a.jsonl", '{"message": 1}', "line 1: The message must be text"),
        ("a.jsonl", '{"message": "a", "id": true}', "line 1: The task id must be text"),
        ("a.txt", b"a line that is in order\na stray \0 byte\n", "line 2: It holds .* bytes in another encoding"),
        ("a.txt", "The first message\nthe\0second\n", "line 2: It holds a NUL"),
        ("a.jsonl", '[\n{"message": "a"}\n]', "a JSON array"),
        ("a.jsonl", '{"message": null}', "line 1: The message is empty"),
        ("a.txt", "abc".encode("utf-16")[:-1], "cut short"),
        ("a.txt", bytes(100), "binary file"),
        ("a.txt", "\n\n", "holds no tasks"),
        ("a.doc", "a", "unknown extension"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_file_is_refused_with_the_line_and_the_cause(saved, name, content, problem):
    with pytest.raises(InvalidInput, match=problem):
        check_file(saved(name, content))


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="No such file"):
        check_file(tmp_path / "absent.csv")
    with pytest.raises(InvalidInput, match="not an ordinary file"):
        check_file(tmp_path)


def test_the_first_bad_rows_are_listed_and_the_rest_counted(saved):
    path = saved("tasks.jsonl", "oops\n" * 25)
    with pytest.raises(InvalidInput, match=r"(?s)25 bad rows.*line 10:[^\n]*\n  and 15 more"):
        check_file(path)
    with pytest.raises(InvalidInput, match="line 1:"):
        next(read_rows(path))


@pytest.mark.system
def test_memory_does_not_grow_with_the_file(saved):
    path = saved("tasks.csv", "id,message\n" + "".join(f"task-{n},Message number {n}\n" for n in range(100_000)))
    check_file(saved("first.txt", "This loads the library that tells encodings apart."))
    tracemalloc.start()
    try:
        assert check_file(path) == 100_000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
