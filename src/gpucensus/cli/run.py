"""`gpucensus run`: a program pinned to devices."""

from __future__ import annotations

from argparse import REMAINDER, ArgumentParser, Namespace

from gpucensus.model.errors import InputError

from .output import warn
from .pinning import add_pinning, selection_from


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARGUMENT ...]"
    add_pinning(parser)
    parser.add_argument("command", nargs=REMAINDER, metavar="COMMAND", help="the program and its arguments")


def run(args: Namespace) -> int:
    from gpucensus.api.launch import launch

    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise InputError("run needs a program, as in: gpucensus run --count 1 -- ./solver")
    selection = selection_from(args)
    if not selection:
        return 1
    try:
        return launch(command, selection)
    except OSError as error:
        warn(f"{command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126  # as shells do
