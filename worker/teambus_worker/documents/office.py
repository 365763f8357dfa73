"""Word, Excel, PowerPoint, OpenDocument, RTF and EPUB files as plain text.

It is not Markdown, whose marks would part a number that is half in bold, and so hide it from a team's policy.
"""

import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from teambus_protocol.schema.text import one_line
from teambus_worker.documents.document import Document, Outline, Section, Unreadable, require
from teambus_worker.documents.package import OLD_OFFICE, RTF, ZIP, prepared

if TYPE_CHECKING:
    import anydoc

CHARS_A_CELL = 4
"""The least that a cell takes in a row of text, with the mark that parts it from the next."""
_SYMBOLS = re.compile("[\ufffd\uf020-\uf0ff]")


def may_be_office(data: bytes) -> bool:
    return data.startswith((ZIP, OLD_OFFICE, RTF))


def read_office(data: bytes, most_chars: int | None = None) -> Document:
    require("anydoc", "Reading an office file")
    import anydoc

    try:
        data, margins, gaps = prepared(data, most_chars and most_chars // CHARS_A_CELL)
        document = anydoc.to_document(data)
    except anydoc.EncryptedError:
        raise Unreadable("It needs a password. Save a copy without one.") from None
    except anydoc.UnsupportedError:
        raise Unreadable("Its format cannot be read. Save what it holds as PDF, Word, Excel or text.") from None
    except anydoc.ResourceLimitError:
        raise Unreadable("It is too large to read. Export the part that matters.") from None
    except (anydoc.ConvertError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise Unreadable(f"It is damaged ({one_line(str(error))}). Save it again.") from None

    outline = Outline()
    for block in document.blocks:
        if block.kind == "heading":
            outline.heading(block.level or 1, _text_of([block]))
        else:
            outline.text.append(_text_of([block]) + "\n\n")
    notes = [Section(f"note {note.id}", _text_of(note.blocks)) for note in document.notes]
    sections = [*outline.finish(), *notes, *margins]
    if any(_SYMBOLS.search(section.text) for section in sections):
        gaps += ("Letters in a font of symbols could not be read. Save it as PDF.",)
    return Document(sections, gaps, len(document.assets))


def _text_of(blocks: "list[anydoc.Block]") -> str:
    return "\n".join(line for block in blocks for line in _lines_of(block))


def _lines_of(block: "anydoc.Block") -> Iterator[str]:
    if table := block.table:
        for row in table.grid:
            cells = [" ".join(_text_of(slot.cell.blocks).split()) if slot.cell else "" for slot in row]
            if any(cells):
                yield " | ".join(cell.replace("|", "\\|") for cell in cells)
    elif items := block.list:
        for number, item in enumerate(items.items, items.start):
            marker = item.marker_label or ("-" if items.marker == "bullet" else f"{number}.")
            yield f"{marker} {_text_of(item.blocks)}"
    else:
        yield block.text or _text_of(block.blocks or []) or _inline_text(block.content or [])


def _inline_text(inlines: "list[anydoc.Inline]") -> str:
    return "".join(map(_piece_of, inlines))


def _piece_of(inline: "anydoc.Inline") -> str:
    match inline.kind:
        case "link":
            text, target = _inline_text(inline.content or []), inline.target
            return f"{text} ({target.value})" if target and target.kind == "external" and target.value != text else text
        case "image":
            return f"[picture: {inline.alt}]" if inline.alt else "[picture]"
        case "note_ref":
            return f"[note {inline.note_id}]"
        case "line_break":
            return "\n"
        case "checkbox":
            return "[x]" if inline.checked else "[ ]"
    return f"[struck out: {inline.text}]" if inline.style and inline.style.strike else inline.text or ""
