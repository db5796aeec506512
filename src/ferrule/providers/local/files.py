"""Finds a model's GGUF file: on disk, else on the Hugging Face hub, else by converting it."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ferrule.cache import cache_folder
from ferrule.errors import ModelError

DEFAULT = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_DEFAULT_GGUF = (f"{DEFAULT}-GGUF", "smollm2-1.7b-instruct-q4_k_m.gguf")
_CONVERTIBLE = re.compile(r"HuggingFaceTB/SmolLM2-\w+(\.\w+)?-Instruct")
_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(?<!\.gguf)(?::(?P<tag>[\w.-]+)|/(?P<file>.+\.gguf))?")
_PREFERRED = ("q4_k_m", "q4_0", "q8_0")
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_CONVERSION = 1  # goes up when the converter's output changes


def locate(source: str | None) -> Path:
    """The file for a path or a hub name. Nothing is asked of the network if it is here already."""
    source = source or DEFAULT
    path = Path(source).expanduser()
    hub = _HUB_NAME.fullmatch(source)
    if path.is_file():
        return path.resolve()
    if path.is_dir():
        raise ModelError(f"{path} is a folder; name a .gguf file")
    if not hub:
        raise ModelError(f"there is no file {path}; give a GGUF file's path, or a hub name as owner/repo")
    try:
        if _CONVERTIBLE.fullmatch(source):
            return _smollm2(source)
        wanted = hub["file"] or hub["tag"] or ""
        return _cached(hub["repo"], wanted) or _download(hub["repo"], wanted)
    except (ImportError, ModelError):
        raise
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        reason = " ".join(str(error).split())
        raise ModelError(f"{source} is not a file here, and could not be fetched: {reason}") from error


def _smollm2(repo: str) -> Path:
    target = cache_folder() / f"{repo.partition('/')[2]}.v{_CONVERSION}.gguf"
    if target.is_file():
        return target.resolve()
    if repo == DEFAULT:
        from huggingface_hub import hf_hub_download

        with suppress(OSError):
            return _cached(*_DEFAULT_GGUF) or Path(hf_hub_download(*_DEFAULT_GGUF))
    _convert(repo, target)
    return target.resolve()


def _convert(repo: str, target: Path) -> None:
    from filelock import FileLock
    from huggingface_hub import hf_hub_download

    from ferrule.providers.local.convert import FILES, convert

    target.parent.mkdir(parents=True, exist_ok=True)
    print(f"Preparing {repo} in {target.parent}. This is done once.", file=sys.stderr)
    with FileLock(target.with_suffix(".lock")):
        if target.is_file():  # another process made it while this one waited
            return
        paths = {name: Path(hf_hub_download(repo, name)) for name in FILES}
        partial = target.with_suffix(".partial")  # one name, so an interrupted try is written over
        convert(paths, partial)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(target)


def _cached(repo: str, wanted: str) -> Path | None:
    from huggingface_hub.constants import HF_HUB_CACHE

    for snapshot in Path(HF_HUB_CACHE, f"models--{repo.replace('/', '--')}").glob("snapshots/*"):
        names = choose((path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*.gguf")), wanted)
        if names and all((snapshot / name).is_file() for name in names):
            return snapshot / names[0]
    return None


def _download(repo: str, wanted: str) -> Path:
    from huggingface_hub import hf_hub_download, list_repo_files

    offered = [name for name in list_repo_files(repo) if name.endswith(".gguf")]
    paths = [hf_hub_download(repo, name) for name in choose(offered, wanted)]
    if not paths:
        others = f"; it has {', '.join(offered[:20])}" if offered else ""
        raise ModelError(f"{repo} has no {wanted or 'GGUF'} file{others}")
    return Path(paths[0])


def choose(names: Iterable[str], wanted: str) -> list[str]:
    """The file, or all of its shards, that a file name or a tag such as Q8_0 asks for."""
    found = [name for name in names if "mmproj" not in name]  # those are image encoders
    if wanted:
        pattern = re.compile(rf"(?<![a-z0-9]){re.escape(wanted)}(?![a-z0-9_])", re.IGNORECASE)
        found = [name for name in found if pattern.search(name)]
    if not found:
        return []
    best = wanted if wanted in found else min(found, key=_preference)
    shard = _SHARD.search(best)
    if shard is None:
        return [best]
    stem = best[: shard.start()]
    total = shard[2]
    return [f"{stem}-{number:05}-of-{total}.gguf" for number in range(1, int(total) + 1)]


def _preference(name: str) -> tuple[int, str]:
    """Sorts the usual quantisations first, and then by name."""
    for rank, tag in enumerate(_PREFERRED):
        if tag in name.lower():
            return rank, name
    return len(_PREFERRED), name
