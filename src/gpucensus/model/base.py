"""The two kinds of record."""

from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls


# Subclasses inherit `frozen`; the decorator tells type checkers so.
@dataclass_transform(frozen_default=True)
class Evidence(Struct, frozen=True, omit_defaults=True):
    """Something seen, and stored in snapshots. Defaults are left out of the JSON, so a default must never change."""


@dataclass_transform(frozen_default=True)
class Answer(Struct, frozen=True):
    """Something concluded from evidence. Every key is in the JSON, `null` where it is unknown."""
