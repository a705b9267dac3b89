"""The `backstory` command: parse the arguments, call the library and print the result.

`help.SECTIONS` says which module holds each command. The docstring of a command is its `--help`.
Every command is a new process, so whatever only some commands of a module need is imported inside
their functions.
"""
