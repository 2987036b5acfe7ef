"""The lease files of the DHCP servers dnsmasq and Kea."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from itertools import chain


def read_leases(texts: Iterable[str]) -> dict[str, str]:
    """Returns the host name of each leased address. A later line replaces an earlier one, and junk is skipped."""
    names = {}
    for address, name in chain.from_iterable(map(_leases, texts)):
        with suppress(ValueError):
            names[str(ip_address(address))] = name.removesuffix(".")
    return {address: name for address, name in names.items() if name not in ("", "*")}


def _leases(text: str) -> Iterator[tuple[str, str]]:
    columns: list[str] = []
    for line in map(str.strip, text.splitlines()):
        if line.startswith("address,"):
            columns = line.split(",")
        elif columns:  # Kea escapes a comma, and notes a release as a lease with no lifetime
            lease = dict(zip(columns, line.split(","), strict=False))
            name = "" if lease.get("valid_lifetime") == "0" else lease.get("hostname", "")
            yield lease["address"], name.replace("&#x2c", ",")
        elif len(words := line.split()) >= 4:  # dnsmasq: expiry, hardware address or IAID, address, name, client ID
            yield words[2], words[3]
