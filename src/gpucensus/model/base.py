"""The two kinds of record."""

from msgspec import Struct


class Evidence(Struct, frozen=True, omit_defaults=True):
    """Something seen, and stored in snapshots. Defaults are left out of the JSON, so a default must never change."""


class Answer(Struct, frozen=True):
    """Something concluded from evidence. Every key is in the JSON, `null` where it is unknown."""
