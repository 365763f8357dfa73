"""How much of each request a provider's prompt cache could have held. A prompt is the tools and then each message."""

import msgspec


class _Parts(msgspec.Struct):
    messages: list[msgspec.Raw]
    tools: msgspec.Raw = msgspec.Raw()


class Prefixes:
    """It keeps every prefix for ever, where a real cache keeps one for some minutes."""

    def __init__(self) -> None:
        self._prefixes: set[int] = set()
        self._requests: set[int] = set()

    def take(self, body: bytes) -> tuple[int, int]:
        """Returns the bytes that repeat the start of any earlier prompt, and those that repeat a whole one."""
        parts = msgspec.json.decode(body, type=_Parts)
        prefix = size = repeated = repeated_whole = 0
        for place, part in enumerate((parts.tools, *parts.messages)):
            prefix, size = hash((prefix, bytes(part))), size + len(part)
            repeated = size if prefix in self._prefixes else repeated
            repeated_whole = size if prefix in self._requests else repeated_whole
            self._prefixes.add(prefix)
            if place in (1, len(parts.messages)):  # The tools with the instructions are marked for caching too.
                self._requests.add(prefix)
        return repeated, repeated_whole
