"""A PDF's text by page, with what was filled into its forms and noted in its margins."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

from teambus_protocol.schema.text import encodable, one_line
from teambus_worker.documents.document import Document, Section, Unreadable, require
from teambus_worker.documents.typesetting import as_written


class Scan(Unreadable):
    """It is whole, and holds only pictures."""


def read_pdf(data: bytes, most_chars: int | None = None) -> Document:
    require("pypdf", "Reading PDF")
    import pypdf

    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        texts = as_written(list(_texts_of(reader.pages, most_chars)))
        read, page_count = reader.pages[: len(texts)], len(reader.pages)
        pages = ["\n".join([text, *_comments(page)]) for text, page in zip(texts, read, strict=True)]
        pictures = [len(page.images) for page in read]
        form = "\n".join(_filled_in(reader.get_fields() or {}))
        embedded = list(reader.attachments)
    except pypdf.errors.FileNotDecryptedError:
        raise Unreadable("It needs a password. Save a copy without one.") from None
    except Exception as error:  # On a damaged file pypdf raises almost anything.
        raise Unreadable(f"It is damaged ({one_line(str(error))}). Export it again.") from None

    sections = [Section(f"page {number}", page) for number, page in enumerate(pages, 1)] + [Section("form", form)]
    sections = [Section(place, encodable(text).replace("\0", "")) for place, text in sections if text.strip()]
    if not sections:
        raise Scan("It has no text, and may be a scan. Run OCR on it first, or use a model that takes PDF.")
    gaps = []
    if len(pages) < page_count:
        gaps.append(f"Only {len(pages):,} of its {page_count:,} pages were read.")
    if scanned := sum(bool(count) and not page.strip() for page, count in zip(pages, pictures, strict=True)):
        gaps.append(f"It has no text on {scanned} of its pages, which may be scans. Run OCR on it first.")
    if embedded:
        gaps.append("It holds other files. Save those by themselves.")
    return Document(sections, tuple(gaps), sum(pictures))


def _texts_of(pages: Iterable[Any], most_chars: int | None) -> Iterator[str]:
    length = 0
    for page in pages:
        yield (text := encodable(page.extract_text()))
        length += len(text)
        if most_chars and length > most_chars:
            return


def _comments(page: Any) -> Iterator[str]:
    for reference in page.annotations or ():
        annotation = reference.get_object()
        if annotation.get("/Subtype") not in ("/Link", "/Popup", "/Widget") and annotation.get("/Contents"):
            yield f"Note: {annotation['/Contents']}"


def _filled_in(fields: dict[str, Any]) -> Iterator[str]:
    for name, field in fields.items():
        if (value := field.value) and field.field_type != "/Sig":
            shown = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            yield f"{field.alternate_name or name}: {shown.removeprefix('/') if field.field_type == '/Btn' else shown}"
