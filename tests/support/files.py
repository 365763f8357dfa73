"""Files for attachments, and finding them in what a model server received."""

import base64
import io
import json
import random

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
