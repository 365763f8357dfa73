"""What it costs to convert the largest files that a task may have. The measure yields rows, as in `measures.py`."""

import asyncio
import io
import os
import random
import re
import time
import zipfile
from pathlib import Path

from PIL import Image

from benchmarks.resilience.rig import megabytes, running
from teambus import Attachment
from tests.support.commands import descendants
from tests.support.files import picture, word_file, workbook

MIB = 2**20


class Quick:
    async def reply(self, request):
        request["messages"] = []  # The server keeps every request.
        return "Done."


def _with_member(archive, name, change):
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for member in old.namelist():
            data = old.read(member)
            new.writestr(member, change(data) if member == name else data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return file.getvalue()


def _sheet_of_numbers():
    chance = random.Random(1)
    cells = (b"".join(b"<c><v>%.6f</v></c>" % chance.random() for _ in range(10)) for _ in range(290_000))
    rows = b"".join(b"<row>%b</row>" % row for row in cells)
    return _with_member(
        workbook(["a"]), "xl/worksheets/sheet1.xml", lambda xml: xml.replace(b"</sheetData>", rows + b"</sheetData>")
    )


def _photo():
    image, exif = Image.effect_noise((8064, 6048), 9).convert("RGB"), Image.Exif()
    exif[0x0112] = 6
    image.save(file := io.BytesIO(), "JPEG", quality=88, exif=exif)
    return file.getvalue()


FILES = {
    "A Word file of pictures": lambda: _with_member(
        word_file("Hello", with_picture=True), "word/media/image1.png", lambda _: picture(side=2550)
    ),
    "A sheet of 2.9 million numbers": _sheet_of_numbers,
    "A turned JPEG of 48 megapixels": _photo,
    "An archive that unpacks to 1 GiB": lambda: _with_member(
        word_file("a"), "word/document.xml", lambda _: bytes(2**30)
    ),
}


async def _peak_of(worker, peak):
    """Keeps in `peak` the most that the worker and its converter have held together."""
    while True:
        children = " ".join(path.read_text() for path in Path(f"/proc/{worker}/task").glob("*/children")).split()
        peak[0] = max(peak[0], sum(map(megabytes, (worker, *children))))
        await asyncio.sleep(0.01)


async def conversion():
    for name, make in FILES.items():
        file = Attachment(make(), "application/octet-stream")
        async with running(Quick(), app="benchmarks.resilience.viewers:team") as rig:
            await rig.client.run("viewers", "Look.")
            [worker] = [pid for pid, title in descendants(os.getpid()).items() if re.match(r"teambus .*leader", title)]
            peak, slowest = [before := megabytes(worker)], 0
            watching = asyncio.create_task(_peak_of(worker, peak))
            task = await rig.client.submit("viewers", "Look.", attachments=[file])
            began, reading = time.monotonic(), asyncio.create_task(task.result())
            while not reading.done():
                asked = time.monotonic()
                await rig.client.run("viewers", "Hello.")
                slowest = max(slowest, time.monotonic() - asked)
                await asyncio.sleep(0.05)
            watching.cancel()
        added, told = peak[0] - before, " ".join(each.message.partition(". ")[2] for each in reading.result().warnings)
        figure = f"+{added:.0f} MB, {time.monotonic() - began:.1f} s, other tasks at most {slowest:.2f} s. {told}"
        yield f"{name}, {file.size / MIB:.0f} MiB", figure, "400 MB; 1 s", added <= 400 and slowest < 1
