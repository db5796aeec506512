"""Tells which parameter of a shell tool is the command, and whether the others can change it."""

from typing import Any

from ferrule.identifiers import split_words

_COMMAND_NAMES = ("command", "cmd", "command_line", "cmdline", "argv")
_FOLDER_NAMES = frozenset({"cwd", "workdir", "working_dir", "working_directory", "directory", "dir"})
_SETTING_NAMES = _FOLDER_NAMES | {"env", "shell", "stdin", "input", "executable", "user"}
_NOTE_NAMES = frozenset({"description", "explanation", "reason", "justification"})
_LIMIT_WORDS = frozenset({"timeout", "seconds", "limit", "max", "check", "capture", "verbose"})
# False is not always the careful value, as `sandbox=False` shows.
_HARMLESS_IF_FALSE = frozenset({"shell", "sudo", "background", "run_in_background", "restart", "tty"})


def command_parameter(values: dict[str, Any]) -> str | None:
    """The name of the parameter that takes the command, or None if that is not clear."""
    for name in _COMMAND_NAMES:
        if name in values:
            return name
    candidates = [
        name
        for name in values.keys() - _SETTING_NAMES - _NOTE_NAMES
        if isinstance(values[name], str | list | tuple)
    ]
    return candidates[0] if len(candidates) == 1 else None


def is_inert(name: str, value: Any) -> bool:
    """Whether a shell tool's other parameter leaves the command as it is."""
    if value in (None, "", [], (), {}) or name in _NOTE_NAMES:
        return True
    if name in _FOLDER_NAMES:
        return str(value) == "."
    if name in _HARMLESS_IF_FALSE:
        return value is False
    return isinstance(value, int | float) and not _LIMIT_WORDS.isdisjoint(split_words(name))
