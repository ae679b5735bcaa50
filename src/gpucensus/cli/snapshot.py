"""gpucensus snapshot"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from gpucensus.api import census, saving

from .options import add_from, add_json, add_quick, add_timeout, saved_machine
from .output import write_bytes


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="write to this file, whole or not at all")
    parser.add_argument("--redact", action="store_true", help="replace host and user names, serials and UUIDs")
    add_quick(parser)
    add_from(parser)
    add_timeout(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    seen = saved_machine(args) or census.snapshot(quick=args.quick, timeout=args.timeout)
    if args.redact:
        seen = census.redact(seen)
    if args.output in (None, "-"):
        write_bytes(saving.encode(seen))
    else:
        saving.save(seen, args.output)
    return 0
