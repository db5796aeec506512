"""The command line.

Each command is a function, whose signature and docstring typer turns into options and help. The modules
that define commands import only typer until a command runs, so that `--help` is quick.
"""

import logging
import sys

import typer

from ferrule.cli import audit, converse, copying, evaluate, lint, pending, records, schema, serve, worker
from ferrule.cli.passwords import without_password
from ferrule.cli.terminal import visible
from ferrule.errors import FerruleError

app = typer.Typer(
    help="Let a language model call your Python functions, safely.",
    epilog="Exit status: 0 done, 1 failed or findings, 2 usage, 3 paused.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # it would print local variables, keys among them
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(converse.run)
app.command("chat")(converse.chat)
app.command("resume")(converse.resume)
app.command("runs")(records.runs)
app.command("show")(records.show)
app.command("pending")(pending.pending)
app.command("audit")(audit.audit)
app.command("copy")(copying.copy)
app.command("delete")(records.delete)
app.command("schema")(schema.schema)
app.command("lint")(lint.lint)
app.command("eval")(evaluate.evaluate)
app.command("serve")(serve.serve)
app.command("worker")(worker.worker)
app.command("follow")(worker.follow)
app.command("cancel")(worker.cancel)


class _TerminalLog(logging.Handler):
    """Prints log records on stderr, with control characters spelt out."""

    def emit(self, record: logging.LogRecord) -> None:
        # The trace already shows a tool's error; its traceback is for --verbose.
        is_verbose = logging.getLogger("ferrule").level == logging.INFO
        if is_verbose or record.name != "ferrule":
            print(visible(self.format(record)), file=sys.stderr)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    sys.argv[1:] = map(without_password, sys.argv[1:])
    logging.getLogger("ferrule").addHandler(_TerminalLog())
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ferrule")
    except FerruleError as error:
        print(f"Error: {visible(str(error))}", file=sys.stderr)
        sys.exit(1)
