"""What a search matches."""

import re
from typing import NamedTuple


class Search(NamedTuple):
    """Each of its words must be in the text, or the whole of it in an id."""

    query: str = ""
    shortest_piece: int = 1
    """A shorter query must be a whole part of an id. Random ids hold every short number by chance."""

    def in_text(self, text: str) -> bool:
        folded = text.casefold()
        return all(word in folded for word in self.query.casefold().split())

    def in_ids(self, *ids: str) -> bool:
        query, folded = self.query.casefold(), [id.casefold() for id in ids]
        if len(query) >= self.shortest_piece:
            return any(query in id for id in folded)
        return any(query in (id, id.strip(), *re.split(r"[\W_]+", id)) for id in folded)
