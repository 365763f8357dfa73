import os

import anyio
import pytest

from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_worker.toolsets import files
from teambus_worker.toolsets.files import FileManagerToolSet
from tests.worker.toolsets.calling import opened


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
async def call(root):
    """With hidden files open, so that only the root's other guards are in the way."""
    async with opened(FileManagerToolSet("files", root, hidden=True)) as call:
        yield call


@pytest.fixture
async def default_call(root):
    async with opened(FileManagerToolSet("files", root)) as call:
        yield call


@pytest.fixture
def secret(call, root, tmp_path):
    outside = tmp_path / "root-outside"
    outside.mkdir()
    (outside / "secret.txt").write_text("hidden")
    (root / "mine.txt").write_text("mine")
    (root / "folder_link").symlink_to(outside)
    (root / "file_link").symlink_to(outside / "secret.txt")
    (root / "dangling").symlink_to(outside / "new.txt")
    (root / "loop").symlink_to("loop")
    (root / ".teambus").mkdir()
    (root / ".teambus" / "token").write_text("hidden")
    return outside / "secret.txt"


async def test_a_file_is_written_edited_moved_and_deleted(call, root):
    await call("write_file", path="src/a.py", content="x = 1\n")
    await call("edit_file", path="src/a.py", old_text="1", new_text="2")
    await call("move_file", source="src/a.py", destination="lib/")
    assert await call("list_files") == "lib/\nsrc/"
    assert await call("list_files", path="lib") == "a.py (6 bytes)"
    assert await call("read_file", path=str(root / "lib/a.py")) == "x = 2\n"
    await call("delete_file", path="src")
    await call("delete_file", path="lib", recursive=True)
    assert list(root.iterdir()) == []


async def test_only_the_tools_that_read_are_idempotent(call):
    assert call.idempotent == {"list_files", "read_file", "find_files", "search_files"}


async def test_reading_gives_a_range_or_a_page_and_the_way_on(call, root):
    (root / "long.txt").write_text("".join(f"{n:099}\n" for n in range(1, 1001)))
    assert await call("read_file", path="long.txt", start_line=2, end_line=3) == f"{2:099}\n{3:099}\n"
    assert (await call("read_file", path="long.txt")).endswith("start_line=241.]")
    assert await call("read_file", path="long.txt", start_line=2000) == "[The file ends at line 1000.]"


async def test_a_huge_line_is_cut_and_still_counts_as_one(call, root):
    (root / "wide.txt").write_text("x" * 1_000_000 + "\nsecond\n")
    assert "976,000 more characters" in await call("read_file", path="wide.txt")
    assert await call("read_file", path="wide.txt", start_line=2) == "second\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_an_edit_keeps_the_encoding_line_ends_and_mode(call, root, encoding):
    file = root / "menu.txt"
    file.write_bytes("un café\r\ndu lait\r\n".encode(encoding))
    file.chmod(0o750)
    await call("edit_file", path="menu.txt", old_text="café\ndu", new_text="thé\nsans")
    assert file.read_bytes() == "un thé\r\nsans lait\r\n".encode(encoding)
    assert file.stat().st_mode & 0o777 == 0o750


async def test_edits_made_at_once_all_take_effect(call, root):
    (root / "a").write_text("".join(f"<{n}>" for n in range(20)))
    async with anyio.create_task_group() as group:
        for n in range(20):
            group.start_soon(lambda n=n: call("edit_file", path="a", old_text=f"<{n}>", new_text="."))
    assert (root / "a").read_text() == "." * 20


async def test_a_write_that_fails_leaves_the_old_content_and_nothing_else(call, root, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (root / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="No space left"):
        await call("write_file", path="a", content="new")
    assert [(file.name, file.read_text()) for file in root.iterdir()] == [("a", "old")]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("read_file", {"path": "absent"}, "There is no 'absent'"),
        ("read_file", {"path": "dir"}, "is a folder"),
        ("read_file", {"path": "pipe"}, "is a pipe"),
        ("read_file", {"path": "image"}, "binary file"),
        ("read_file", {"path": "a\0"}, "NUL"),
        ("read_file", {"path": "x" * 5000}, "too long"),
        ("read_file", {"path": "twice", "start_line": 3, "end_line": 2}, "before start_line"),
        ("write_file", {"path": "dir", "content": ""}, "is a folder"),
        ("edit_file", {"path": "twice", "old_text": "ha", "new_text": ""}, "2 times"),
        ("edit_file", {"path": "twice", "old_text": "ho", "new_text": ""}, "is not in"),
        ("move_file", {"source": "twice", "destination": "image"}, "already exists"),
        ("move_file", {"source": "dir", "destination": "dir/deeper"}, "into itself"),
        ("delete_file", {"path": "dir"}, "Set recursive"),
        ("delete_file", {"path": "dir/..", "recursive": True}, "top folder"),
        ("search_files", {"pattern": "x", "path": "absent"}, "There is no"),
    ],
)
async def test_a_mistake_is_explained(call, root, name, arguments, message):
    (root / "dir").mkdir()
    (root / "dir/a").touch()
    (root / "twice").write_text("ha ha")
    (root / "image").write_bytes(bytes(range(256)) + bytes(64))
    os.mkfifo(root / "pipe")
    with pytest.raises(ToolError, match=message):
        await call(name, **arguments)


@pytest.mark.parametrize(
    "path",
    [
        "../root-outside/secret.txt",
        "{secret}",
        "folder_link/secret.txt",
        "folder_link/../root-outside/secret.txt",
        "loop/../folder_link/secret.txt",
        ".teambus/token",
    ],
)
async def test_no_tool_leaves_the_root(call, secret, path):
    path = path.format(secret=secret)
    for name, arguments in [
        ("list_files", {"path": path}),
        ("read_file", {"path": path}),
        ("write_file", {"path": path, "content": "x"}),
        ("edit_file", {"path": path, "old_text": "hidden", "new_text": "x"}),
        ("move_file", {"source": path, "destination": "stolen"}),
        ("move_file", {"source": "mine.txt", "destination": path}),
        ("delete_file", {"path": path}),
        ("search_files", {"pattern": "hidden", "path": path}),
    ]:
        with pytest.raises(ToolError, match="outside the folder"):
            await call(name, **arguments)
    assert secret.read_text() == "hidden"


async def test_a_link_that_leads_out_is_never_followed_but_can_be_deleted(call, secret):
    for link in ("file_link", "dangling"):
        with pytest.raises(ToolError, match="outside the folder"):
            await call("write_file", path=link, content="x")
    with pytest.raises(ToolError, match="outside the folder"):
        await call("find_files", pattern="../*/*")
    assert await call("find_files", pattern="**") == "mine.txt"
    assert await call("search_files", pattern="hidden") == "No line matches."
    await call("delete_file", path="folder_link", recursive=True)
    assert list(secret.parent.iterdir()) == [secret]


async def test_files_are_found_by_name_and_by_content(call):
    for path in ("a.py", "src/b.py", "src/deep/c.py", "src/d.txt", ".git/e.py"):
        await call("write_file", path=path, content=f"first\nTotal({path})\n")
    assert await call("find_files", pattern="*.py") == "a.py\nsrc/b.py\nsrc/deep/c.py"
    assert await call("find_files", pattern="src/*.py") == "src/b.py"
    assert await call("find_files", pattern="src/**/*.py") == "src/b.py\nsrc/deep/c.py"
    assert await call("search_files", pattern=r"total.*\.txt") == "src/d.txt:2: Total(src/d.txt)"
    assert await call("search_files", pattern="total(", path="a.py") == "a.py:2: Total(a.py)"


async def test_a_pattern_that_would_run_for_ever_is_stopped(call, root, monkeypatch):
    monkeypatch.setattr(files, "_SEARCH_SECONDS", 0.5)
    (root / "a").write_text("a" * 100 + "!")
    with pytest.raises(ToolError, match="simpler pattern"):
        await call("search_files", pattern="(a+)+$")


def test_a_file_is_refused_as_the_root():
    with pytest.raises(InvalidInput, match="a folder"):
        FileManagerToolSet("files", __file__)


async def test_hidden_files_are_closed_unless_the_user_opens_them(default_call, root):
    call = default_call
    for name in (".env", ".git/config", "sub/.keys/key", "sub/open.txt"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("the key")
    (root / "link").symlink_to(".env")
    (root / ".link").symlink_to("sub/open.txt")

    assert await call("list_files") == "sub/"
    assert await call("find_files", pattern="*") == "sub/open.txt"
    assert await call("search_files", pattern="key") == "sub/open.txt:1: the key"
    for name, arguments in (
        *(("read_file", {"path": path}) for path in (".env", "link", "sub/../.git/config", str(root / ".env"))),
        ("write_file", {"path": ".git/hooks/pre-commit", "content": ""}),
        ("edit_file", {"path": ".env", "old_text": "key", "new_text": ""}),
        ("move_file", {"source": ".env", "destination": "env"}),
        ("move_file", {"source": "sub/open.txt", "destination": ".profile"}),
        ("delete_file", {"path": ".link"}),
        ("delete_file", {"path": "sub", "recursive": True}),
        ("list_files", {"path": ".git"}),
    ):
        with pytest.raises(ToolError, match="closed to you"):
            await call(name, **arguments)

    async with opened(FileManagerToolSet("files", root, hidden=True)) as call_with_hidden:
        assert await call_with_hidden("read_file", path=".env") == "the key"
