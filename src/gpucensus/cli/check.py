"""`gpucensus check`: the answer is the exit status."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from .filters import add_filters
from .options import add_json, add_timeout
from .output import plain, print_json

_OWN = ("fits", "why", "json", "timeout", "handler")


def configure(parser: ArgumentParser) -> None:
    add_filters(parser)
    parser.add_argument("--fits", metavar="PATH", help="only devices that this binary, wheel or folder has code for")
    parser.add_argument("--why", action="store_true", help="print the reason for the answer")
    add_json(parser)
    add_timeout(parser)


def run(args: Namespace) -> int:
    from gpucensus.api.check import check

    filters = {keyword: value for keyword, value in vars(args).items() if keyword not in _OWN}
    result = check(fits=args.fits, timeout=args.timeout, **filters)
    if args.json:
        from msgspec.structs import asdict

        print_json(ok=bool(result), **asdict(result))
    elif args.why:
        print(plain(f"{result.status}: {result.reason}"))
    return 0 if result else 1
