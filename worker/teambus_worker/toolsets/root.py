"""A folder that paths cannot leave."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from teambus_protocol.schema.errors import ToolError

# The local bus keeps its token and its data here or in TEAMBUS_DATA, and by default that is inside the root.
_BUS_FOLDER = ".teambus"
_NOT_SEARCHED = {".git", ".hg", ".venv", "__pycache__", "node_modules"}


class Root:
    """Without `hidden`, it holds no file or folder whose name begins with a dot."""

    def __init__(self, folder: Path, *, hidden: bool = False) -> None:
        self.folder, self._hidden = _real(folder), hidden

    def target(self, path: str) -> Path:
        """What `path` leads to, with every link followed."""
        if "\0" in path:
            raise ToolError("The path holds a NUL character, which no file name can. Leave it out.")
        if not self.holds(self.folder / path):
            raise _closed(path) if self.hides(_real(self.folder / path)) else _outside(path)
        return _real(self.folder / path)

    def entry(self, path: str) -> Path:
        """The name itself, to be moved or deleted: of a link, the link and not its target."""
        given = self.folder / path
        is_link = given.is_symlink() and self.holds(given.parent)
        found = _real(given.parent) / given.name if is_link else self.target(path)
        if self.hides(found):
            raise _closed(path)
        if found == self.folder:
            raise ToolError("That is the top folder itself. Name a file or folder inside it.")
        return found

    def holds(self, path: Path) -> bool:
        real = _real(path)
        # At a loop of links `realpath` gives up and tidies the rest as text, which can leave a link unfollowed.
        if real != _real(real) or not real.is_relative_to(self.folder) or self.hides(real) or self.hides(path):
            return False
        bus = (data := os.environ.get("TEAMBUS_DATA")) and _real(Path(data).expanduser())
        if bus and real.is_relative_to(bus) and bus.is_relative_to(self.folder):
            return False
        return _BUS_FOLDER not in self.shown(real).lower().split("/")

    def hides(self, path: Path) -> bool:
        names = path.relative_to(self.folder).parts if path.is_relative_to(self.folder) else ()
        return not self._hidden and any(name.startswith(".") and name != ".." for name in names)

    def shown(self, path: Path) -> str:
        return str(path.relative_to(self.folder))

    def files(self, start: Path) -> Iterator[Path]:
        """The regular files at or under `start`. Links to folders are not followed, so there are no cycles."""
        if start.is_file():
            yield start
        for folder, folders, names in os.walk(start):
            folders[:] = [name for name in sorted(set(folders) - _NOT_SEARCHED) if self.holds(Path(folder, name))]
            for name in sorted(names):
                path = Path(folder, name)
                if not self.hides(path) and (not path.is_symlink() or self.holds(path)) and path.is_file():
                    yield path

    def glob(self, pattern: str) -> Iterator[Path]:
        """Files that match. A pattern with no slash matches a name at any depth."""
        wanted = Path(pattern.removeprefix(f"{self.folder}/") if "/" in pattern else f"**/{pattern}").parts
        if ".." in wanted or "/" in wanted:
            raise _outside(pattern)
        return (path for path in self.files(self.folder) if _matches(path.relative_to(self.folder).parts, wanted))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _outside(path: str) -> ToolError:
    return ToolError(f"{path!r} is outside the folder that you may use. Use a relative path, such as 'notes/a.txt'.")


def _closed(path: str) -> ToolError:
    return ToolError(f"{path!r} is hidden, or leads to what is. Names that begin with a dot are closed to you.")


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    reached = {0}
    for piece in pattern:
        if piece == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], piece)}
        if not reached:
            return False
    return len(parts) in reached
