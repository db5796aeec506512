"""Where ferrule keeps what it can make again."""

import os
import sys
from pathlib import Path


def cache_folder() -> Path:
    if folder := os.environ.get("FERRULE_CACHE_DIR"):
        return Path(folder).expanduser()
    usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA")}.get(sys.platform)
    return Path(os.environ.get("XDG_CACHE_HOME") or usual or "~/.cache").expanduser() / "ferrule"
