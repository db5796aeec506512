"""Where ferrule keeps the files that it can make again."""

import os
import sys
from pathlib import Path


def cache_folder() -> Path:
    """`FERRULE_CACHE_DIR`, else `ferrule` in the user's cache folder. It may not exist yet."""
    if folder := os.environ.get("FERRULE_CACHE_DIR"):
        return Path(folder).expanduser()
    return Path(_user_cache_folder()).expanduser() / "ferrule"


def _user_cache_folder() -> str:
    if folder := os.environ.get("XDG_CACHE_HOME"):
        return folder
    by_platform = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA")}
    return by_platform.get(sys.platform) or "~/.cache"
