"""Well-known arguments by which a harmless command runs another program, or writes or deletes a file."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from ferrule.shell.words import Word


@dataclass(frozen=True, slots=True)
class _Options:
    """A program's risky options.

    Attributes:
        short: Their letters, which may stand in a group such as `-ro`.
        long: Their names, with the dashes, and with spaces between them.
        with_value: Harmless letters after which the rest of a group is a value.
        abbreviates: Whether the program takes `--out` for `--output`.
    """

    short: str = ""
    long: str = ""
    with_value: str = ""
    abbreviates: bool = True

    def include(self, argument: str) -> bool:
        """Whether the argument is one of these options, in any spelling."""
        name = argument.partition("=")[0]
        names = self.long.split()
        if name in names:
            return True
        if argument.startswith("--"):
            return self.abbreviates and name != "--" and any(each.startswith(name) for each in names)
        if not argument.startswith("-"):
            return False
        letters = takewhile(lambda letter: letter not in self.with_value, argument[1:])
        return any(letter in self.short for letter in letters)


_OF_ANY_PROGRAM = _Options(
    long="--output --output-file --output-dir --out --outfile --out-dir --log-file --exec --pager --editor "
    "--in-place --config --config-file --plugin --require --eval",
    abbreviates=False,
)
_OF_PROGRAM = {
    "ack": _Options(long="--pager --output --ackrc"),
    "ag": _Options(long="--pager"),
    "base64": _Options("o", "--output"),
    "cargo": _Options("ZC", "--target-dir --manifest-path", with_value="pF", abbreviates=False),
    "curl": _Options(
        "oODcKT",
        "--output --remote-name-all --dump-header --cookie-jar --config --upload-file --trace-ascii "
        "--stderr --libcurl --etag-save --hsts --alt-svc",
        with_value="HXAdu",
    ),
    "date": _Options("s", "--set", with_value="dI"),
    "eslint": _Options("oc", "--fix --rulesdir --parser", abbreviates=False),
    "fd": _Options("xX", "--exec-batch", with_value="etE"),
    "file": _Options("C", "--compile"),
    "find": _Options(long="-exec -execdir -ok -okdir -delete -fls -fprint -fprint0 -fprintf"),
    "git": _Options(
        long="--output-directory --ext-diff --upload-pack --receive-pack --exec-path --config-env"
    ),
    "git branch": _Options("dDmMcCfu", "--delete --move --copy --force --edit-description --set-upstream-to"),
    "git clone": _Options("uc", "--template --config"),
    "git grep": _Options("O", "--open-files-in-pager", with_value="e"),
    "git ls-remote": _Options("u"),
    "git rebase": _Options("xi", "--interactive"),
    "git tag": _Options("df", "--delete --force"),
    "go": _Options(
        long="-exec -toolexec --toolexec -vettool --vettool -o --o -ldflags --ldflags -gcflags --gcflags "
        "-coverprofile -cpuprofile -memprofile -trace -outputdir -overlay",
        abbreviates=False,
    ),
    "less": _Options("oOk", "--log-file --LOG-FILE --lesskey-file --lesskey-src --lesskey-content"),
    "make": _Options("fCEIt", "--file --makefile --directory --eval --include-dir --touch"),
    "man": _Options("PHC", "--pager --html --config-file"),
    "mypy": _Options(long="--python-executable --config-file --junit-xml --cache-dir --install-types"),
    "node": _Options("epr", "--print --import --loader", abbreviates=False),
    "npm": _Options("C", "--script-shell --node-options --prefix --userconfig --globalconfig"),
    "printf": _Options("v"),  # bash runs what stands in the subscript of the variable's name
    "pytest": _Options(
        "pcoW",
        "--basetemp --junitxml --junit-xml --override-ini --rootdir --confcutdir --pyargs --pdb --pdbcls "
        "--trace --debug --pastebin --pythonwarnings --cov-config --html --report-log --tx",
        with_value="kmrn",
        abbreviates=False,
    ),
    "python": _Options("cmiW"),
    "rg": _Options("z", "--pre --hostname-bin --search-zip", with_value="egtT", abbreviates=False),
    "rsync": _Options("e", "--rsh --rsync-path --delete --remove-source-files"),
    "ruff": _Options("o", "--fix --fix-only --add-noqa --cache-dir", abbreviates=False),
    "sed": _Options("if", "--in-place --file"),
    "sort": _Options("oT", "--output --compress-program --temporary-directory", with_value="kt"),
    "tar": _Options(
        "IF",
        "--to-command --use-compress-program --checkpoint-action --info-script --new-volume-script "
        "--rsh-command --rmt-command --index-file --remove-files",
    ),
    "test": _Options("v"),  # as for printf
    "tree": _Options("oR"),
    "xxd": _Options("r"),
    "yq": _Options("is", "--inplace --split-exp"),
    "zip": _Options("Tm", "--unzip-command"),
}
_OTHER_NAMES = {"py.test": "pytest", "fdfind": "fd", "gawk": "awk", "mawk": "awk", "gsed": "sed", "[": "test"}

# Whatever follows these is a command, or a file that they write.
_TAKES_NO_ARGUMENT = re.compile(
    r"(?:ba|da|z|k|fi)?sh|env|xargs|sudo|doas|nohup|nice|time|timeout|watch|command|builtin|exec|eval|source"
    r"|trap|alias|export|declare|let|set|hash|tee"
)
# No argument of these is risky, so a pattern may match any name, even one that looks like an option.
_ONLY_READS = frozenset(
    {"ls", "cat", "head", "tail", "wc", "grep", "du", "stat", "echo", "diff", "nl", "cut"}
)
# A name that a pattern matches could be a script or a variable to these, or a second file, which they write.
_NO_PATTERNS = frozenset({"awk", "make", "sed", "uniq", "xxd"})

_SED_ADDRESS = r"(?:\d++|\$|/[^/\\\[\n]*+/)"
_SED_COMMAND = (
    rf"(?:{_SED_ADDRESS}(?:,(?:{_SED_ADDRESS}|\+\d++))?)?(?:[pdq=]|s(?:/[^/\\\[\n]*+){{2}}/[gpI\d]*+)"
)
_PRINTING_SED_SCRIPT = re.compile(rf"{_SED_COMMAND}(?:; *{_SED_COMMAND})*+")
_SED_FLAGS = re.compile(r"-[nErsz]+|--quiet")
_ACTIVE_AWK = re.compile(r"system|getline|[|>@]|\\\n|^-(?![Fv])")
_GIT_COMMANDS_THAT_RUN = frozenset(
    {"config", "bisect", "submodule", "difftool", "mergetool", "filter-branch"}
)


def has_risky_argument(allowed: Sequence[str], added: Sequence[Word]) -> bool:
    """Whether the words that follow an allowed command could make it run a program or write a file.

    Each word of `allowed` may name a program, so that `uv run pytest` is judged as `pytest` is.
    """
    if not added:
        return False
    names = [_program_name(word) for word in allowed]
    if _TAKES_NO_ARGUMENT.fullmatch(names[-1]) or names == ["."]:
        return True
    if names[0] in _ONLY_READS:
        return False
    if any(word.is_pattern and word.text.startswith(tuple("*?[-@")) for word in added):
        return True
    arguments = [word.text for word in added]
    for index, name in enumerate(names):
        given = list(allowed[index + 1 :])
        if name == "python" and _has_operand(given):  # what follows belongs to the script or module
            continue
        if name == "test" and index:  # a subcommand, as in `go test`
            continue
        if _is_risky_for(name, given, added):
            return True
    return any(map(_OF_ANY_PROGRAM.include, arguments))


def _program_name(word: str) -> str:
    name = posixpath.basename(word)
    if re.fullmatch(r"python[\d.]*", name):
        return "python"
    return _OTHER_NAMES.get(name, name)


def _has_operand(arguments: list[str]) -> bool:
    return any(not argument.startswith("-") for argument in arguments)


def _is_risky_for(program: str, given: list[str], added: Sequence[Word]) -> bool:
    arguments = [word.text for word in added]
    if program == "pytest":
        arguments = _without_disabled_plugins(arguments)
    if program in _NO_PATTERNS and any(word.is_pattern for word in added):
        return True
    if program in _CHECKS and _CHECKS[program](given, arguments):
        return True
    subcommand = next((word for word in [*given, *arguments] if not word.startswith("-")), "")
    tables = [_OF_PROGRAM[name] for name in (program, f"{program} {subcommand}") if name in _OF_PROGRAM]
    return any(options.include(argument) for options in tables for argument in arguments)


def _without_disabled_plugins(arguments: list[str]) -> list[str]:
    """Leave out the `-p` of `-p no:name`, which loads nothing."""
    return [word for word, after in pairwise([*arguments, ""]) if word != "-p" or not after.startswith("no:")]


def _git_is_risky(given: list[str], arguments: list[str]) -> bool:
    if any(word == "-c" and "=" in after for word, after in pairwise(arguments)):
        return True
    if any(argument.startswith("ext::") for argument in arguments):
        return True
    if _has_operand(given):
        return False
    # Before the subcommand, nearly every option changes the settings or the repository.
    first = next((word for word in arguments if word not in ("--no-pager", "--version")), "")
    return first.startswith("-") or first in _GIT_COMMANDS_THAT_RUN


def _sed_is_risky(given: list[str], arguments: list[str]) -> bool:
    """A script can write and run, so only one of the plainest kind passes."""
    script, *files = [word for word in arguments if not _SED_FLAGS.fullmatch(word)] or [""]
    if any(file.startswith("-") for file in files):
        return True
    if _has_operand(given):  # the developer gave the script
        return script.startswith("-")
    return _PRINTING_SED_SCRIPT.fullmatch(script) is None


def _names_output_file(given: list[str], arguments: list[str]) -> bool:
    """The program writes to the second file that it is given."""
    words = [*given, *arguments]
    return "--" in words or sum(word == "-" or not word.startswith("-") for word in words) > 1


def _matching(pattern: str | re.Pattern[str]) -> Callable[[list[str], list[str]], bool]:
    return lambda given, arguments: any(re.search(pattern, argument) for argument in arguments)


# Each takes the program's arguments that the developer allowed, and those that the call added.
_CHECKS = {
    "awk": _matching(_ACTIVE_AWK),
    "git": _git_is_risky,
    "less": _matching(r"^\+"),  # a command to run at the start
    "make": _matching("="),  # a variable can replace the shell or a recipe
    "pytest": _matching(r"^@|^(?:--cov-report=)?(?:html|xml|json|lcov|annotate):"),  # @ reads more options
    "sed": _sed_is_risky,
    "uniq": _names_output_file,
    "xxd": _names_output_file,
}
