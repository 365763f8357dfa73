"""The process that converts one attachment: a request on its input, and a `Converted` on its output."""

import contextlib
import resource
import sys

import msgspec

from teambus_worker.documents.document import Unreadable
from teambus_worker.documents.pdf import Scan
from teambus_worker.documents.pictures import read_picture
from teambus_worker.documents.readers import read_document

DOCUMENT_MEMORY = 320 * 1024 * 1024
PICTURE_MEMORY = 1024 * 1024 * 1024
"""Only a JPEG can be decoded at a smaller size. Other pictures are in memory whole, and more than once."""
MAX_SECONDS = 60


class Request(msgspec.Struct, frozen=True):
    data: bytes
    media_type: str
    charset: str | None
    is_picture: bool
    most_chars: int


class Converted(msgspec.Struct, frozen=True):
    text: str | None = None
    picture: bytes | None = None
    media_type: str = ""
    gaps: tuple[str, ...] = ()
    """What is missing, and what to do. With neither a text nor a picture, that is all of it."""
    is_scan: bool = False


def convert(request: Request) -> Converted:
    try:
        if request.is_picture:
            data, media_type, gaps = read_picture(request.data)
            return Converted(picture=data, media_type=media_type, gaps=gaps)
        document = read_document(request.data, request.media_type, request.charset, request.most_chars)
    except Unreadable as error:
        return Converted(gaps=(str(error),), is_scan=isinstance(error, Scan))
    text, gaps = document.text, document.gaps
    if document.pictures:
        gaps += ("The pictures in it were left out. Attach those that matter by themselves.",)
    if not text.strip():
        return Converted(gaps=gaps or ("It holds no text. If it should, save it again.",))
    return Converted(text[: request.most_chars + 1], gaps=gaps)


def main() -> None:
    """It ends by itself even if its worker has been killed."""
    request = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Request)
    for kind, limit in (
        (resource.RLIMIT_DATA, PICTURE_MEMORY if request.is_picture else DOCUMENT_MEMORY),
        (resource.RLIMIT_CPU, MAX_SECONDS),
        (resource.RLIMIT_CORE, 0),
    ):
        with contextlib.suppress(ValueError):  # It is lower already.
            resource.setrlimit(kind, (limit, limit))
    with contextlib.redirect_stdout(sys.stderr):
        converted = convert(request)
    sys.stdout.buffer.write(msgspec.msgpack.encode(converted))


if __name__ == "__main__":
    main()
