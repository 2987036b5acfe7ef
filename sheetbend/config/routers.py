"""This machine's routers, from Linux's tables. Other systems give none."""

import sys
from ipaddress import ip_address
from pathlib import Path


def default_routers() -> list[str]:
    """Returns the addresses to which the default routes lead."""
    ipv4 = (int(row[2], 16).to_bytes(4, sys.byteorder) for row in _table("route") if row[7] == "00000000")
    ipv6 = (bytes.fromhex(row[4]) for row in _table("ipv6_route") if row[1] == "00")
    return sorted({str(ip_address(packed)) for packed in (*ipv4, *ipv6) if any(packed)})


def _table(name: str) -> list[list[str]]:
    """Returns the rows of a table in /proc/net. Raises OSError if we lack a descriptor."""
    try:
        return [line.split() for line in Path("/proc/net", name).read_text("latin-1").splitlines()]
    except (FileNotFoundError, PermissionError):
        return []
