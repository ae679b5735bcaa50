"""The members of a wheel, read where they lie."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from gpucensus.model.errors import InputError

from .spans import Corrupt, Span

LARGEST_CONTENTS = 64 << 30  # bytes, once inflated

_BLOCK = 1 << 18
_CHUNK = 1 << 15
_CHECKPOINTS = 512  # each holds some 70 kB


def members(stream: BinaryIO, wheel: Span, path: str) -> dict[str, Callable[[], Span]]:
    """For each name, a function that opens the member."""
    try:
        entries = [entry for entry in zipfile.ZipFile(stream).infolist() if entry.file_size]
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, OSError):
        raise Corrupt("its list of members cannot be read") from None
    if sum(entry.compress_size for entry in entries) > wheel.size or any(entry.header_offset < 0 for entry in entries):
        raise Corrupt("its members overlap")
    if sum(entry.file_size for entry in entries) > LARGEST_CONTENTS:
        raise InputError(f"{path} inflates to more than the limit of {LARGEST_CONTENTS >> 30} GiB")
    for entry in entries:
        if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{path} is encrypted, or not compressed with deflate: unpack it, and name the folder")
    return {entry.filename: partial(_open, wheel, entry) for entry in entries}


def _open(wheel: Span, entry: zipfile.ZipInfo) -> Span:
    magic, name_length, extra_length = wheel.unpack("<4s22xHH", entry.header_offset, "its header in the wheel")
    if magic != b"PK\3\4":
        raise Corrupt("its header in the wheel is damaged")
    data = wheel.part(entry.header_offset + 30 + name_length + extra_length, entry.compress_size, "the file")
    if entry.compress_type == zipfile.ZIP_STORED:
        return data
    return Span(_Deflated(data, entry.file_size).read, entry.file_size)


class _Deflated:
    """Random access to deflated data.

    Section tables come last and point backward, and `zipfile` inflates from the start again for each step back. This
    resumes from the nearest checkpoint.
    """

    def __init__(self, packed: Span, size: int) -> None:
        self._packed = packed
        self._stride = size // (_BLOCK * _CHECKPOINTS) + 1  # blocks between checkpoints
        self._decoder = zlib.decompressobj(-zlib.MAX_WBITS)
        self._offset = self._next_block = 0
        self._checkpoints = [(self._decoder.copy(), 0)]
        self._recent: dict[int, bytes] = {}

    def read(self, offset: int, length: int) -> bytes:
        end = offset + length
        blocks = range(offset // _BLOCK, (end - 1) // _BLOCK + 1)
        return b"".join(self._block(n)[max(offset - n * _BLOCK, 0) : end - n * _BLOCK] for n in blocks)

    def _block(self, number: int) -> bytes:
        if number not in self._recent:
            nearest = min(number // self._stride, len(self._checkpoints) - 1)
            if not nearest * self._stride <= self._next_block <= number:
                decoder, self._offset = self._checkpoints[nearest]
                self._decoder, self._next_block = decoder.copy(), nearest * self._stride
            while self._next_block < number:
                self._inflate_block()
            self._recent[number] = self._inflate_block()
        self._recent[number] = self._recent.pop(number)
        if len(self._recent) > 8:
            del self._recent[next(iter(self._recent))]
        return self._recent[number]

    def _inflate_block(self) -> bytes:
        if self._decoder.eof:
            raise Corrupt("it is shorter than the wheel says")
        if self._next_block == len(self._checkpoints) * self._stride:
            self._checkpoints.append((self._decoder.copy(), self._offset))
        pieces, missing = [], _BLOCK
        while missing and not self._decoder.eof:
            chunk = self._packed.peek(self._offset, _CHUNK)
            try:
                piece = self._decoder.decompress(chunk, missing)
            except zlib.error:
                raise Corrupt("it cannot be decompressed") from None
            if not chunk and not piece and not self._decoder.eof:
                raise Corrupt("its compressed data ends early")
            self._offset += len(chunk) - len(self._decoder.unconsumed_tail)
            pieces.append(piece)
            missing -= len(piece)
        self._next_block += 1
        return b"".join(pieces)
