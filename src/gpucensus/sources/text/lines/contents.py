"""The content of files that were shown with cat, head or grep."""

from __future__ import annotations

import re

from ..blocks import Block
from ..fields import line

_PREFIXED = line(r"(/(?:etc|sys|proc|usr|lib|opt|run)/(?:[^\s:]|:(?=[0-9a-f]{2}[:.]\w))*):(?:\d+:(?=\D))? ?(.*)")
_HEADING = re.compile(r"\n==> (\S+) <==(?=\n)")
_COMPLAINT = re.compile(r"\n(?:cat|grep|head|tail): .*")


def shown_files(block: Block) -> dict[str, str]:
    """Each path as it was typed, wildcards and all, with the lines shown of it. Prose may follow them."""
    lines: dict[str, list[str]] = {}
    for path, content in _PREFIXED.findall(block.text):
        if not content.lower().startswith(("no such file", "permission denied")):
            lines.setdefault(path, []).append(content)
    files = {path: "\n".join(content) for path, content in lines.items()}
    if files or not block.command:
        return files
    if len(parts := _HEADING.split(block.text)) > 1:
        return {path: content.strip() for path, content in zip(parts[1::2], parts[2::2], strict=True)}
    programs = ("cat", "grep", "egrep", "head", "tail")
    paths = [word for program in programs for word in block.arguments(program) if word.startswith(("/", "$"))]
    if not paths or _COMPLAINT.search(block.text) or (block.text == "\n" and not block.closed):
        return {}
    if len(paths) == 1:
        return {paths[0]: block.text.strip()}
    contents = block.text.strip().split("\n")  # files of one line each
    return dict(zip(paths, contents, strict=True)) if len(contents) == len(paths) else {}
