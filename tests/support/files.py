"""Files for attachments, and finding them in what a model server received."""

import base64
import io
import json
import random

import docx
import openpyxl
from PIL import Image


def picture(seed=1, side=16, format="PNG", mark=b""):
    """Noise, so that it is about 3 * side * side bytes. `mark` follows its end, for a scan of the streams to find."""
    image = Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(3 * side * side))
    image.save(file := io.BytesIO(), format)
    return file.getvalue() + mark


def times_sent(data, request):
    """Gemini's SDK uses the alphabet for URLs."""
    return sum(
        map(json.dumps(request).count, {base64.b64encode(data).decode(), base64.urlsafe_b64encode(data).decode()})
    )


def word_file(*paragraphs, header="", with_picture=False):
    """A paragraph that is a list has every second piece in bold."""
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = header
    for pieces in paragraphs:
        paragraph = document.add_paragraph()
        for number, piece in enumerate([pieces] if isinstance(pieces, str) else pieces):
            paragraph.add_run(piece).bold = bool(number % 2)
    if with_picture:
        document.add_picture(io.BytesIO(picture()))
    document.save(file := io.BytesIO())
    return file.getvalue()


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def pictures_in(request):
    """Those of a chat-completions request."""
    parts = (
        part for message in request["messages"] if isinstance(message["content"], list) for part in message["content"]
    )
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]
