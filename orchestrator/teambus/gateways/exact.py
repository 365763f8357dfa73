"""Arguments as text that shows exactly what they are. A browser would round a long number as it read the JSON."""

import json
import unicodedata

from teambus_protocol.schema.events import Event
from teambus_protocol.schema.messages import Json

_UNSEEN = {"Cc", "Cf", "Cn", "Co", "Cs", "Zl", "Zp", "Zs"}


def exact_text(value: object) -> str:
    """JSON, with an escape for each character that is invisible, or that reorders its neighbours."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    unseen = (each for each in set(text) - {" ", "\n"} if unicodedata.category(each) in _UNSEEN)
    return text.translate({ord(each): json.dumps(each)[1:-1].replace("\x7f", "\\u007f") for each in unseen})


def for_page(event: Event) -> Event | Json:
    return event if event.arguments is None else event.to_dict() | {"arguments_text": exact_text(event.arguments)}
