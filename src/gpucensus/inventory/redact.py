"""Replacing what identifies a machine or a person, so that a snapshot can go into a public ticket.

Each value gets one replacement throughout, so the redacted snapshot gives the same answers.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, fields, replace

from gpucensus.model.snapshot import Snapshot

_UUID_FIELDS = ("uuid", "luid", "unique_id")
#: Fields that hold hardware's and the kernel's words. A host called h100 must not rename its cards.
_TECHNICAL_FIELDS = frozenset("address pci arch driver name listed_name marketing_name product_name gres type".split())
_NODE_FIELDS = ("node", "nodes", "names", "hostnames")  # Slurm's, with ranges: gpu[01-08]
_SHORTEST_SERIAL = 5  # "0" and "N/A" stand for none
#: Many machines and accounts have these names, which also appear in paths that the answers depend on.
_EVERYBODYS = frozenset(
    """
    root nvidia amd intel cuda rocm gpu video render ubuntu debian linux docker slurm user localhost lib usr opt etc
    dev dri kfd home compat stubs wsl all none void
    """.split()
)
_UUID = r"(?<![^\W_])(?:(?:GPU|MIG)-[0-9a-f][0-9a-f-]*|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?![^\W_])"
_HOME = r"/(?:home|Users)/([^/\s:;\"']+)|\\Users\\([^\\\n:;\"']+(?=\\)|[^\\\s:;\"']+)"
_PATH = r"[/~.]|[A-Za-z]:\\"


def redacted(snapshot: Snapshot, key: bytes) -> Snapshot:
    """`key` is random and thrown away: with a known one, UUIDs could be worked out again."""
    redactor = _Redactor(snapshot, key)
    result: Snapshot = redactor.walk(snapshot, None)
    name, user = snapshot.host.name, snapshot.host.user
    user = user if user in (None, "root") else "user"  # root says what was permitted, and nothing of who
    return replace(result, host=replace(result.host, name=name and redactor.host, user=user), redacted=True)


class _Redactor:
    def __init__(self, snapshot: Snapshot, key: bytes) -> None:
        self._key = key
        self._words: dict[str, str] = {}
        self._stems: dict[str, str] = {}
        host, texts = snapshot.host.name or "", list(_texts(snapshot, None))
        for field, text in texts:
            if field in _NODE_FIELDS:
                self._name(text, self._node_names(text))
        short, _, domain = host.partition(".")
        self.host = self._node_names(short) if self._stems else "host"  # Slurm finds a node by its host name
        self._name(snapshot.host.user, "user")
        self._name(host, self.host)
        self._name(short, self.host)
        self._name(domain, "example.org")
        for field, text in texts:
            for home in re.findall(_HOME, text):
                self._name("".join(home), f"user{len(self._words)}")
            if field == "serial" and len(text) >= _SHORTEST_SERIAL:
                self._words.setdefault(text.lower(), f"serial{len(self._words)}")
            elif field in _UUID_FIELDS and len(digits := re.sub(r"(?i)^(gpu|mig)-", "", text)) > 7:
                for spelling in (digits, digits.replace("-", "")):
                    self._words[spelling.lower()] = self._scramble(spelling.lower())
        # Single words and whole UUIDs are found by their shape: thousands of alternatives would be slow.
        phrases = (word for word in self._words if not word.isalnum() and not re.fullmatch(_UUID, word))
        listed = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True))) or "(?!)"
        self._pattern = re.compile(
            rf"(?P<uuid>{_UUID})|(?<![^\W_])(?P<hex>0x)?(?P<word>{listed}|[^\W_]+)(?![^\W_])", re.IGNORECASE
        )

    def _name(self, name: str | None, replacement: str) -> None:
        if name and name.lower() not in _EVERYBODYS and not name.isdigit():
            self._words.setdefault(name.lower(), replacement)

    def _node_names(self, names: str) -> str:
        """Only letters are replaced, and by letters, so a range still holds its nodes."""

        def stem(match: re.Match[str]) -> str:
            label = "".join(chr(ord("a") + int(digit)) for digit in str(len(self._stems)))
            return self._stems.setdefault(match[0], f"node{label}")

        return names if names.lower() in ("all", "default", "localhost") else re.sub(r"[^\W\d_]+", stem, names)

    def walk(self, value: Any, field: str | None) -> Any:
        if isinstance(value, Struct):
            fixed = _fixed_fields(type(value))
            return replace(value, **{n: self.walk(v, n) for n, v in asdict(value).items() if n not in fixed})
        if isinstance(value, dict):
            return {self.walk(key, field) if "/" in key else key: self.walk(item, field) for key, item in value.items()}
        if isinstance(value, tuple):
            return tuple(self.walk(item, field) for item in value)
        if not isinstance(value, str) or (field in _TECHNICAL_FIELDS and not re.match(_PATH, value)):
            return value
        if field in _NODE_FIELDS:
            return self._node_names(value)
        return self._scramble(value) if field in _UUID_FIELDS else self._pattern.sub(self._replacement, value)

    def _replacement(self, match: re.Match[str]) -> str:
        if match["uuid"]:
            return self._scramble(match[0])
        word = self._words.get(match["word"].lower(), match["word"])
        return self._words.get(match[0].lower()) or (match["hex"] or "") + word

    def _scramble(self, uuid: str) -> str:
        """Each digit depends on those before it alone, so a mask that holds a UUID's start still matches."""
        state, result, capitals = hashlib.blake2s(key=self._key), [], re.search("[A-F]", uuid)
        for character in uuid:
            if character in "0123456789abcdefABCDEF":
                digit = f"{(int(character, 16) + state.digest()[0]) % 16:x}"
                state.update(character.lower().encode())
                character = digit.upper() if capitals else digit
            result.append(character)
        return "".join(result)


@cache
def _fixed_fields(record: type[Struct]) -> frozenset[str]:
    """Those whose values are ours, such as a status."""
    return frozenset(field.name for field in fields(record) if "Literal" in str(field.type))


def _texts(value: Any, field: str | None) -> Iterator[tuple[str | None, str]]:
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, Struct):
        for name, item in asdict(value).items():
            yield from _texts(item, name)
    elif isinstance(value, dict | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _texts(item, field)
