"""Slurm's ranges, of nodes and device files alike: `gpu[001-004,007]`, `rack[1-2]n[1-8]`, `/dev/nvidia[0-3]`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import product
from math import prod

from gpucensus.model.limits import DEVICES
from gpucensus.model.nodenames import fold_names

_Span = tuple[int, int, int]  # first, last, and the width that zeros fill
_Pattern = list[str | list[_Span]]

_DIGITS = 18
_TOKEN = re.compile(r"\[([^][]*)\]|([^][,\s]+)|([,\s]+)|.")
_SPAN = re.compile(rf"([0-9]{{1,{_DIGITS}}})(?:-([0-9]{{1,{_DIGITS}}}))?")


def _parse(text: str) -> list[_Pattern] | None:
    patterns: list[_Pattern] = [[]]
    for token in _TOKEN.finditer(text):
        if token[1]:
            spans = []
            for item in token[1].split(","):
                found = _SPAN.fullmatch(item)
                if not found or int(found[1]) > int(found[2] or found[1]):
                    return None
                spans.append((int(found[1]), int(found[2] or found[1]), len(found[1])))
            patterns[-1].append(spans)
        elif token[2]:
            patterns[-1].append(token[2])
        elif token[3]:
            patterns.append([])
        else:
            return None
    return [pattern for pattern in patterns if pattern]


def is_valid(text: str) -> bool:
    return _parse(text) is not None


def expand(text: str, limit: int = DEVICES) -> tuple[str, ...] | None:
    """In the order written. None when the text is malformed, or stands for more than `limit` names."""
    patterns = _parse(text)
    if patterns is None or sum(_size(pattern, limit) for pattern in patterns) > limit:
        return None
    return tuple("".join(parts) for pattern in patterns for parts in product(*map(_spellings, pattern)))


def _size(pattern: _Pattern, limit: int) -> int:
    sizes = [sum(last - first + 1 for first, last, _ in part) for part in pattern if not isinstance(part, str)]
    return prod([size for size in sizes if size > 1][: limit.bit_length() + 1])  # these already pass the limit


def _spellings(part: str | list[_Span]) -> Iterable[str]:
    if isinstance(part, str):
        return [part]
    return [str(number).zfill(width) for first, last, width in part for number in range(first, last + 1)]


def contains(text: str, name: str) -> bool:
    """Nothing is expanded, so a range may be of any size."""
    if "[" not in text:
        return name in text.replace(",", " ").split()
    for pattern in _parse(text) or ():
        ends = {0}
        for part in pattern:
            ends = {end for start in ends for end in _match(part, name, start)}
        if len(name) in ends:
            return True
    return False


def _match(part: str | list[_Span], name: str, start: int) -> Iterator[int]:
    if isinstance(part, str):
        if name.startswith(part, start):
            yield start + len(part)
        return
    for end in range(start + 1, min(len(name), start + _DIGITS) + 1):
        if name[end - 1] not in "0123456789":
            return
        number = int(digits := name[start:end])
        if any(first <= number <= last and str(number).zfill(width) == digits for first, last, width in part):
            yield end


def fold(names: Iterable[str]) -> str:
    """Only a number at the end of a name is folded: older Slurm reads no text after a range."""
    distinct = set(names)
    numbered = {name for name in distinct if re.search(r"[^0-9][0-9]{1,18}\Z", name)}
    return ",".join(filter(None, [fold_names(numbered), *sorted(distinct - numbered)]))
