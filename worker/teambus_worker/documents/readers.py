"""The one way from a file's bytes to its text. Its first bytes choose the reader, and only then its type."""

import email
import email.policy
from email.message import EmailMessage

from teambus_protocol.schema.text import encodable
from teambus_worker.documents.charsets import decode, is_doubtful
from teambus_worker.documents.document import Document, Section, Unreadable
from teambus_worker.documents.markup import html_sections, markdown_sections
from teambus_worker.documents.office import may_be_office, read_office
from teambus_worker.documents.pdf import read_pdf

MARKDOWN, HTML, MAIL = "text/markdown", "text/html", "message/rfc822"
TYPES_BY_SUFFIX = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), MARKDOWN),
    **dict.fromkeys((".html", ".htm", ".xhtml"), HTML),
    **dict.fromkeys((".eml", ".mht", ".mhtml"), MAIL),
}
SUFFIXES = (
    *TYPES_BY_SUFFIX,
    *(".txt", ".text", ".rst", ".csv", ".tsv", ".pdf", ".rtf", ".epub"),
    *(".doc", ".docx", ".docm", ".odt", ".ppt", ".pptx", ".odp", ".xls", ".xlsx", ".xlsm", ".xlsb", ".ods"),
)
_GUESSED = "Its encoding is in doubt, so some letters may be wrong. Save it as UTF-8."
_MAIL_HEADERS = ("From", "To", "Cc", "Date", "Subject")


def is_pdf(data: bytes) -> bool:
    return data[:1024].lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"%PDF-")


def read_document(data: bytes, media_type: str, charset: str | None = None, most_chars: int | None = None) -> Document:
    """Raises `Unreadable`. A PDF or an Excel workbook is read no further than is needed for `most_chars`."""
    if is_pdf(data):
        return read_pdf(data, most_chars)
    if may_be_office(data):
        return read_office(data, most_chars)
    if media_type == MAIL:
        return _read_mail(data, most_chars)
    if (text := decode(data, charset)) is None:
        raise Unreadable("It is not text. Save it as PDF, Word, Excel or text.")
    gaps = (_GUESSED,) if is_doubtful(data, text, charset) else ()
    text = encodable(text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").replace("\0", ""))
    if media_type in (HTML, "application/xhtml+xml"):
        return Document(html_sections(text), gaps, text.count("data:image/"))
    text = text.rstrip("\x1a")
    return Document(markdown_sections(text) if media_type == MARKDOWN else [Section("", text)], gaps)


def _read_mail(data: bytes, most_chars: int | None) -> Document:
    mail = email.message_from_bytes(data.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default)
    headers = "\n".join(f"{name}: {mail[name]}" for name in _MAIL_HEADERS if mail[name])
    sections, gaps, pictures = [Section("", encodable(headers))], list[str](), 0
    for part in _parts_of(mail):
        name, content = encodable(part.get_filename() or ""), part.get_payload(decode=True)
        if part.get_content_maintype() == "image":
            pictures += 1
            continue
        try:
            content = content if isinstance(content, bytes) else part.get_content().as_bytes()
            inner = read_document(content, part.get_content_type(), part.get_content_charset(), most_chars)
        except Unreadable as error:
            inner = Document([], (str(error),))
        sections += (Section(" > ".join(filter(None, [name, place])), text) for place, text in inner.sections)
        gaps += (f"Of the file {name!r} in it: {gap}" if name else gap for gap in inner.gaps)
        pictures += inner.pictures
    return Document(sections, tuple(gaps), pictures)


def _parts_of(mail: EmailMessage) -> list[EmailMessage]:
    """Of several forms of one text, the last is the fullest."""
    if mail.get_content_maintype() != "multipart" or not mail.is_multipart():
        return [mail]
    parts = [part for part in mail.iter_parts() if isinstance(part, EmailMessage)]
    parts = parts[-1:] if mail.get_content_subtype() == "alternative" else parts
    return [inner for part in parts for inner in _parts_of(part)]
