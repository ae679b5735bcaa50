"""Words that the summaries of differences share."""

from __future__ import annotations

from collections.abc import Sequence

NOUNS = {"gpu": "GPU", "display": "display adapter", "accelerator": "accelerator"}


def listed(items: Sequence[str], most: int = 8) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
