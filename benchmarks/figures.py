"""What the benchmarks of docs/performance.md share: a clean process, its peak memory, and the page."""

import os
import re
import resource
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "performance.md"


def clean_environment() -> dict[str, str]:
    """No key, proxy, tracing or Python setting of the caller's reaches a measured process."""
    return {name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ}


def peak_bytes(who: int = resource.RUSAGE_SELF) -> int:
    """On Linux this is never less than the parent's size, so whatever starts a measurement stays small."""
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def table(head: list[str], rows: list[list[str]]) -> str:
    """Markdown, padded so that it also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    lines = [head, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def machine(load: float) -> str:
    """`load` is the load average from before the benchmark began."""
    import platform

    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"{platform.system()}, CPython {platform.python_version()}; load average {load:.1f} at the start."
    )


def write_section(name: str, text: str, page: Path = PAGE) -> None:
    """Replace what stands between the page's two marks of that name."""
    opening, closing = f"<!-- {name} -->\n", f"<!-- /{name} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(opening)
    if closing not in rest:
        raise SystemExit(f"{page} needs the lines {opening.strip()} and {closing}")
    page.write_text(f"{before}{opening}\n{text}\n\n{rest[rest.index(closing) :]}", encoding="utf-8")
