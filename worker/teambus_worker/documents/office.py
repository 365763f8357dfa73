"""Word, Excel, PowerPoint, OpenDocument, RTF and EPUB files as plain text.

It is not Markdown, whose marks would part a number that is half in bold, and so hide it from a team's policy.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from teambus_protocol.schema.text import one_line
from teambus_worker.documents.document import Document, Outline, Section, Unreadable, require

if TYPE_CHECKING:
    import anydoc

MAX_UNPACKED_BYTES = 100 * 1024 * 1024
_ZIP = b"PK\x03\x04"
_SIGNATURES = (_ZIP, b"\xd0\xcf\x11\xe0", b"{\\rtf")
_WORD_MARGINS = re.compile(r"word/(header|footer|comment)(\d*|s)\.xml")
_OPEN_DOCUMENT_MARGINS = re.compile(r".*\}(header|footer)(-\w+)?")
_TOO_LARGE = "Split it, or export the part that matters."


def may_be_office(data: bytes) -> bool:
    return data.startswith(_SIGNATURES)


def read_office(data: bytes) -> Document:
    require("anydoc", "Reading an office file")
    import anydoc

    try:
        margins = _margins_of_archive(data) if data.startswith(_ZIP) else []
        document = anydoc.to_document(data)
    except anydoc.EncryptedError:
        raise Unreadable("It needs a password. Save a copy without one.") from None
    except anydoc.UnsupportedError:
        raise Unreadable("Its format cannot be read. Save what it holds as PDF, Word, Excel or text.") from None
    except anydoc.ResourceLimitError:
        raise Unreadable(f"It is too large to read. {_TOO_LARGE}") from None
    except (anydoc.ConvertError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise Unreadable(f"It is damaged ({one_line(str(error))}). Save it again.") from None

    outline = Outline()
    for block in document.blocks:
        if block.kind == "heading":
            outline.heading(block.level or 1, _text_of([block]))
        else:
            outline.text.append(_text_of([block]) + "\n\n")
    notes = [Section(f"note {note.id}", _text_of(note.blocks)) for note in document.notes]
    return Document([*outline.finish(), *notes, *margins], pictures=len(document.assets))


def _margins_of_archive(data: bytes) -> list[Section]:
    """Headers, footers and comments, which anydoc leaves out. An invoice's number is often nowhere else."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise Unreadable(f"It unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MiB. {_TOO_LARGE}")
        found = [
            Section(match[1], _paragraphs_in(ElementTree.fromstring(archive.read(name))))
            for name in names
            if (match := _WORD_MARGINS.fullmatch(name))
        ]
        if "styles.xml" in names and "mimetype" in names and archive.read("mimetype").endswith(b".text"):
            for element in ElementTree.fromstring(archive.read("styles.xml")).iter():
                if match := _OPEN_DOCUMENT_MARGINS.fullmatch(element.tag):
                    found.append(Section(match[1], _paragraphs_in(element)))
    return [section for section in dict.fromkeys(found) if section.text]


def _paragraphs_in(element: ElementTree.Element) -> str:
    for tab in element.iterfind(".//{*}tab"):
        tab.text = " "
    return "\n".join("".join(paragraph.itertext()) for paragraph in element.iterfind(".//{*}p")).strip()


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
