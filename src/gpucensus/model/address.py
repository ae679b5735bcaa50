"""PCI addresses. The model holds them in one spelling, the kernel's: `0000:0c:00.0`."""

from __future__ import annotations

import re

_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([01]?[0-9a-f])\.([0-7])")


def format_address(domain: int, bus: int, device: int, function: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def parse_address(text: str) -> str | None:
    """The kernel's spelling of an address in any letter case, with a domain of any width or none."""
    match = _ADDRESS.fullmatch(text.strip().lower())
    return format_address(*(int(part or "0", 16) for part in match.groups())) if match else None


def address_order(address: str) -> tuple[int, str]:
    """A sort key. Domains can be wider than four digits."""
    return len(address), address
