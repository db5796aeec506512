"""A coding agent with a shell, which works in one folder and asks only about what is out of the ordinary.

    FERRULE_MODEL=anthropic:claude-opus-5 python examples/coding_agent.py FOLDER "Fix the failing test"

Files and the output of commands are outside text, so rules say what is routine here. Running the tests runs
whatever the agent has written, so use a container for code that you do not trust.
"""

import os
import subprocess
import sys
from pathlib import Path

from ferrule import Agent, Tool, ToolCall, ToolError, allow, tool

ROUTINE = allow.commands("ls", "grep", "python -m unittest", "git status", "git diff", "git log")


def make_tools(folder: Path) -> list[Tool]:
    in_folder = allow.confined_to(folder, "path", relative=True)

    @tool.read(**in_folder)
    def read_file(path: str) -> str:
        """Read a file of the project."""
        return (folder / path).read_text()

    @tool.write(**in_folder)
    def edit_file(path: str, old: str, new: str) -> None:
        """Replace text that stands exactly once in a file of the project."""
        text = (folder / path).read_text()
        if text.count(old) != 1:
            raise ToolError(f"That text stands {text.count(old)} times in the file, and not once.")
        (folder / path).write_text(text.replace(old, new))

    @tool.write(allow=ROUTINE)
    def shell(command: str) -> str:
        """Run one shell command in the project's folder. Returns its exit status and what it printed."""
        done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True, timeout=100)
        return f"exit {done.returncode}\n{done.stdout}{done.stderr}"

    return [read_file, edit_file, shell]


def ask(held: ToolCall) -> bool:
    return input(f"{held.name}({held.arguments!r})\n{held.reason}\nRun it? [y/n] ") == "y"


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    agent = Agent(os.environ.get("FERRULE_MODEL", "local"), make_tools(Path(sys.argv[1])), approve=ask)
    print(agent.run_sync(sys.argv[2]).output)
