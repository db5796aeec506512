"""Judges shell commands for `allow.commands`.

`words` reads a command line into the words that a program would get, and refuses a line that does anything
more. `options` knows by which arguments common programs run another program or write a file.
`parameters` judges the tool's other parameters.
"""
