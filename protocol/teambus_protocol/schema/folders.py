"""Where teambus keeps files of its own."""

import os
import sys
from pathlib import Path


def cache_folder() -> Path:
    default = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or default) / "teambus"
