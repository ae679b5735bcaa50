"""gpucensus completion"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

import shtab

from . import COMMANDS, build_parser

_PATHS = ("PATH", "FILE", "DIR", "SNAPSHOT", "A", "B")


def configure(parser: ArgumentParser) -> None:
    parser.epilog = 'Use it as: eval "$(gpucensus completion bash)"'
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)


def run(args: Namespace) -> int:
    parser = build_parser(COMMANDS)
    for each in parsers_under(parser):
        for action in each._actions:
            if action.metavar in _PATHS:
                action.complete = shtab.FILE  # type: ignore[attr-defined]  # how shtab is told
    print(shtab.complete(parser, args.shell))
    return 0


def parsers_under(parser: ArgumentParser) -> Iterator[ArgumentParser]:
    yield parser
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for child in action.choices.values():
                if isinstance(child, ArgumentParser):
                    yield from parsers_under(child)
