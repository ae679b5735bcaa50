"""Reading a file that may be compressed, once and forward, so that a pipe will do."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Protocol

from gpucensus.model.errors import InputError
from gpucensus.model.limits import MIB

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_CODECS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ\0": "lzma", b"\x28\xb5\x2f\xfd": _ZSTD}
_CODECS |= {b"BZh%d1AY" % level: "bz2" for level in range(1, 10)}


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Stream:
    """Shows its first bytes in `head`, and turns whatever a damaged file raises into an InputError."""

    def __init__(self, file: Readable) -> None:
        self._file, self._position, self._unread = file, 0, b""
        self.head = self._unread = self.read(512)
        self._position = 0

    def read(self, size: int, /) -> bytes:
        data, self._unread = self._unread[:size], self._unread[size:]
        try:
            data += self._file.read(size - len(data))
        except InputError:
            raise
        except Exception as error:  # each codec has errors of its own
            raise InputError(f"is cut short or damaged ({error})") from None
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, /) -> int:
        while self._position < position and self.read(min(position - self._position, MIB)):
            pass
        return self._position


def uncompressed(file: Readable) -> Stream:
    stream = Stream(file)
    codec = next((codec for magic, codec in _CODECS.items() if stream.head.startswith(magic)), None)
    return Stream(import_module(codec).open(stream, "rb")) if codec else stream
