"""The CPU that a program's calls take, in the host's threads and in the sandbox's worker together.

`__main__` compares ferrule with Pydantic AI's code mode, and `growth` times ferrule alone at three sizes.
Both need Linux, for the clock of a worker that is still running.
"""
