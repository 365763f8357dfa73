"""A picture as every provider takes it: upright, in a common format, and not too large."""

import io
import math
from typing import NamedTuple

from teambus_protocol.schema.text import one_line
from teambus_worker.documents.document import Unreadable, require

MAX_SIDE = 8000
MAX_PIXELS = 2048 * 2048
MAX_BYTES = 3_700_000
"""In base64 this is under the 5 MB that Anthropic and Bedrock take."""
MAX_UNPACKED_PIXELS = 250_000_000
_TAKEN_AS_THEY_ARE = ("PNG", "JPEG", "GIF", "WEBP")


class Picture(NamedTuple):
    data: bytes
    media_type: str
    gaps: tuple[str, ...] = ()


def read_picture(data: bytes) -> Picture:
    """For a process of its own, since it changes Pillow's settings."""
    require("pi_heif", "Converting a picture")
    import pi_heif
    from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

    pi_heif.register_heif_opener()
    Image.MAX_IMAGE_PIXELS = None
    try:
        with Image.open(io.BytesIO(data)) as image:
            if (pixels := image.width * image.height) > MAX_UNPACKED_PIXELS:
                raise Unreadable(f"It has more than {MAX_UNPACKED_PIXELS:,} pixels. Make it smaller.")
            # A phone's JPEG can have further frames, for depth or for brightness.
            frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
            scale = min(MAX_SIDE / max(image.size), math.sqrt(MAX_PIXELS / pixels))
            is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) != 1
            is_usual = image.format in _TAKEN_AS_THEY_ARE and image.mode != "CMYK" and frames == 1
            if is_usual and scale >= 1 and not is_turned and len(data) <= MAX_BYTES:
                image.load()
                return Picture(data, Image.MIME[str(image.format)])
            is_photo = image.format in ("JPEG", "MPO", "HEIF", "AVIF")
            size = max(int(image.width * scale), 1), max(int(image.height * scale), 1)
            image.draft(None, size)  # A JPEG is then decoded at a fraction of its size.
            plain = image.point(lambda value: value / 256) if image.mode.startswith("I;16") else image
            if plain.mode not in ("RGB", "RGBA", "L"):
                plain = plain.convert("RGBA" if plain.has_transparency_data else "L" if plain.mode == "1" else "RGB")
            plain.thumbnail(size)
            ImageOps.exif_transpose(plain, in_place=True)
            gaps = (f"Only the first of its {frames} pages or frames was sent. Send them one by one.",) * (frames > 1)
            if not is_photo:
                plain.save(png := io.BytesIO(), "PNG")
                if png.tell() <= MAX_BYTES:
                    return Picture(png.getvalue(), "image/png", gaps)
            on_white = Image.new("RGB", plain.size, "white")
            on_white.paste(plain, mask=plain if plain.mode == "RGBA" else None)
            on_white.save(jpeg := io.BytesIO(), "JPEG", quality=85)
            return Picture(jpeg.getvalue(), "image/jpeg", gaps)
    except UnidentifiedImageError:
        raise Unreadable("It is damaged, or its format cannot be read. Save it as JPEG or PNG.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise Unreadable(f"It is damaged ({one_line(str(error))}). Save it again.") from None
