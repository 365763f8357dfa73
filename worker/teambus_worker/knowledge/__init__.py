"""Documents that agents can search."""

from teambus_worker.knowledge.index import Passage
from teambus_worker.knowledge.toolset import Knowledge, search_toolset

__all__ = ["Knowledge", "Passage", "search_toolset"]
