"""What anydoc would misread or pass over in an office file: put right where that is simple, and otherwise named."""

import io
import itertools
import re
import zipfile
from typing import NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

from teambus_worker.documents.document import Section, Unreadable

MAX_UNPACKED_BYTES = 100 * 1024 * 1024
ZIP, OLD_OFFICE, RTF = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf"
_TO_DOCX = "Save it as .docx or .xlsx."

# Each is for the members of an archive whose names match its first pattern.
_EDITS = (
    (r"word/.*", rb"<w:noBreakHyphen/>", b"<w:t>-</w:t>"),
    (r"word/.*", rb"<w:sym [^>]*/>", "<w:t>\ufffd</w:t>".encode()),
    (
        r"word/.*",
        rb'(<w:vertAlign w:val="superscript"/>(?:<[^>]*/>)*</w:rPr>)(?=<w:t[^>]*>[-+]?\d)',
        rb"\1<w:t>^</w:t>",
    ),
    (
        r"content.xml",
        rb"(<office:annotation [^>]*>)(?:<(?:dc|meta|text):(?:cre|dat|sen)[^>]*>[^<]*</[^>]*>)*",
        rb"\1 [comment: ",
    ),
    (r"content.xml", rb"</office:annotation>", b"] </office:annotation>"),
)
_SIGNS = (
    (
        r"word/.*",
        rb"<w:(checkBox|ddList|altChunk)\b",
        "Its ticked boxes, choices or inserted files were left out. Save it as PDF.",
    ),
    (
        r"xl/.*",
        rb'<(row|col) [^>]*hidden="(1|true)"|state="(veryH|h)idden"',
        "Its hidden rows, columns or sheets were left out. Unhide them.",
    ),
    (
        r"xl/worksheets/.*",
        rb'<c (?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(<v ?/>|<v></v>)?</c>',
        "Some formulas have no value. Open it and save it again.",
    ),
    (r"content.xml", rb'text-position="(super|[1-9])', f"Raised digits read as plain ones. {_TO_DOCX}"),
    (
        r"content.xml",
        rb"<form:(checkbox|listbox)|FORM(CHECKBOX|DROPDOWN)",
        "Its ticked boxes or choices were left out. Save it as PDF.",
    ),
)
_RTF_SIGNS = re.compile(rb"\\(deleted|annotation|header[lrf]?|footer[lrf]?|super|formfield)\b(?![^{}]*;\})")
_OLD_FORMAT = (
    f"In its old format, headers, comments, text boxes and tracked changes can be lost or run together. {_TO_DOCX}"
)
_MARGINS = re.compile(
    r"(?:word/|xl/(?:drawings/|comments/)?|ppt/comments/)(header|footer|comment|drawing)(\d*|s\d*)\.xml"
)
_SHEET = re.compile(r"xl/worksheets/[^/]*\.xml")
_ODF_MARGINS = re.compile(r".*\}(header|footer)(-\w+)?")


class Package(NamedTuple):
    data: bytes
    """As anydoc is to read it."""
    margins: list[Section] = []
    """Headers, footers, comments and a sheet's text boxes. An invoice's number is often nowhere else."""
    gaps: tuple[str, ...] = ()


def prepared(data: bytes, most_cells: int | None = None) -> Package:
    """Raises `Unreadable`, or what a damaged archive does.

    anydoc needs over 1 KB for each cell, so of a workbook it is given only `most_cells`.
    """
    if not data.startswith(ZIP):
        return Package(data, gaps=(_OLD_FORMAT,) if data.startswith(OLD_OFFICE) or _RTF_SIGNS.search(data) else ())
    margins, gaps, edited = list[Section](), list[str](), io.BytesIO()
    cells_left = most_cells
    with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(edited, "w") as copy:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise Unreadable(f"It unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB. Export the part that matters.")
        for name in dict.fromkeys(archive.namelist()):
            member = archive.read(name)
            if cells_left is not None and _SHEET.fullmatch(name):
                if (shortened := _first_rows(member, cells_left)) is not None:
                    member = shortened
                    gaps.append("Only its first rows were read. Export the part that matters.")
                cells_left = max(cells_left - member.count(b"</c>"), 0)
            if name.endswith(".xml") and member:
                for names, pattern, replacement in _EDITS:
                    member = re.sub(pattern, replacement, member) if re.fullmatch(names, name) else member
                gaps += (gap for names, sign, gap in _SIGNS if re.fullmatch(names, name) and re.search(sign, member))
                try:
                    expat.ParserCreate().Parse(member, True)
                    margins += _margins_in(name, member)
                except expat.ExpatError:
                    gaps.append("A part of it is damaged. Open it and save it again.")
            copy.writestr(name, member)
    return Package(edited.getvalue(), [each for each in dict.fromkeys(margins) if each.text], (*dict.fromkeys(gaps),))


def _first_rows(sheet: bytes, most_cells: int) -> bytes | None:
    """Returns the sheet without the rows that go beyond so many filled cells, or None if there are none."""
    first_too_many = next(itertools.islice(re.finditer(b"</c>", sheet), most_cells, None), None)
    if first_too_many is None:
        return None
    return sheet[: sheet.rfind(b"<row", 0, first_too_many.start())] + sheet[sheet.rfind(b"</sheetData>") :]


def _margins_in(name: str, xml: bytes) -> list[Section]:
    if match := _MARGINS.fullmatch(name):
        return [Section(match[1], _paragraphs_in(ElementTree.fromstring(xml)))]
    if name == "styles.xml":  # Of a text document. A spreadsheet's has "Page 1" in styles that nobody uses.
        pages = ElementTree.fromstring(xml).iterfind(".//{*}master-page/*") if b"<text:outline-style" in xml else ()
        found = ((_ODF_MARGINS.fullmatch(element.tag), element) for element in pages)
        return [Section(match[1], _paragraphs_in(element)) for match, element in found if match]
    if name == "content.xml" and b"<office:spreadsheet" in xml and re.search(b"<office:annotation|<draw:", xml):
        root = ElementTree.fromstring(xml)
        notes = (
            *root.iterfind(".//{*}annotation"),
            *root.iterfind(".//{*}custom-shape"),
            *root.iterfind(".//{*}frame"),
        )
        return [Section("comment", _paragraphs_in(note)) for note in notes]
    return []


def _paragraphs_in(element: ElementTree.Element) -> str:
    for tab in element.iterfind(".//{*}tab"):
        tab.text = " "
    paragraphs = element.findall(".//{*}p") or element.findall(".//{*}text")
    return "\n".join("".join(paragraph.itertext()) for paragraph in paragraphs).strip()
