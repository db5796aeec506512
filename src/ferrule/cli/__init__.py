"""The command line. Its modules import only typer until a command runs, so that `--help` is quick."""

import logging
import sys

import typer

from ferrule.cli import converse, evaluate, lint, records, serve, tools, worker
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
for command in (
    converse.run,
    converse.chat,
    converse.resume,
    records.runs,
    records.show,
    records.delete,
    tools.schema,
    lint.lint,
    evaluate.evaluate,
    serve.serve,
    worker.worker,
    worker.follow,
    worker.cancel,
):
    app.command("eval" if command is evaluate.evaluate else None)(command)


class _TerminalLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The trace already shows a tool's error; its traceback is for --verbose.
        if record.name != "ferrule" or logging.getLogger("ferrule").level == logging.INFO:
            print(visible(self.format(record)), file=sys.stderr)


def main() -> None:
    logging.getLogger("ferrule").addHandler(_TerminalLog())
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ferrule")
    except FerruleError as error:
        print(f"Error: {visible(str(error))}", file=sys.stderr)
        sys.exit(1)
