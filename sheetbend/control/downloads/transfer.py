"""A policy zone by zone transfer: IXFR (RFC 1995) against our copy if that works, and else AXFR, signed with TSIG.

The copy is a zone file with one record on a line, so that neither kind needs the zone in memory.
"""

import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import dns.exception
import dns.message
import dns.name
import dns.query
import dns.rdata
import dns.rdataset
import dns.transaction
import dns.tsig
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

from sheetbend.base.errors import ConfigError
from sheetbend.base.files import read_text
from sheetbend.config.fields import parse_name
from sheetbend.config.local import transfer_key_file
from sheetbend.control.downloads.download import BadDownloadError, Download, TransferHeader
from sheetbend.node.host import Ask
from transports.endpoint import is_address

SILENCE_SECONDS = 10
"""How long we wait to connect, and for each message. Nothing can interrupt this wait."""

_BIND_KEY = re.compile(
    r"""key\s+"?(?P<name>[^\s"{]+)"?\s*\{
    (?=[^}]*?algorithm\s+"?(?P<algorithm>[\w.-]+))(?=[^}]*?secret\s+"(?P<secret>[^"]+)")""",
    re.IGNORECASE | re.VERBOSE,
)
_DIG_KEY = re.compile(r"^\s*(?P<algorithm>[\w.-]+):(?P<name>[^:\s]+):(?P<secret>\S+)\s*$", re.MULTILINE)


def read_key(url: str) -> dns.tsig.Key | None:
    """Reads the TSIG key from the file that the URL names, if it names one. Raises ConfigError."""
    if not (file := transfer_key_file(url)):
        return None
    text = read_text(file)
    with suppress(ValueError, NotImplementedError, dns.exception.DNSException):
        if found := _BIND_KEY.search(text) or _DIG_KEY.search(text):
            algorithm = found["algorithm"].lower()
            key = dns.tsig.Key(found["name"], found["secret"], dns.tsig.HMAC_MD5 if "md5" in algorithm else algorithm)
            dns.tsig.get_context(key)  # type: ignore[no-untyped-call]
            return key
    raise ConfigError(f"{file}: not a TSIG key; it needs BIND's key statement, or hmac-sha256:NAME:SECRET")


def transfer(download: Download, copy: Path) -> None:
    """Transfers the zone into the draft. Raises BadDownloadError, ConfigError or OSError."""
    place, key = urlsplit(download.url), read_key(download.url)
    zone, header = parse_name(place.path[1:]), TransferHeader.of(copy)
    for address in _addresses_of(str(place.hostname), download.resolve):
        for since in (header, None) if header else (None,):
            query = dns.message.make_query(zone, "IXFR" if since else "AXFR")
            if since:
                soa = dns.rdata.from_text(RdataClass.IN, RdataType.SOA, f". . {since.serial} 0 0 0 0")
                query.find_rrset(query.authority, zone, soa.rdclass, soa.rdtype, create=True).add(soa, 0)
            if key:
                query.use_tsig(key)
            try:
                receiver, lifetime = _Receiver(zone, download), max(download.remaining, 0.001)
                dns.query.inbound_xfr(address, receiver, query, place.port or 53, SILENCE_SECONDS, lifetime)
                return receiver.finish(copy)
            except (OSError, EOFError, dns.exception.DNSException) as error:
                if download.stop.is_set():
                    raise InterruptedError from None
                cause = str(error) or "the connection was closed early"
    download.check_time()
    raise BadDownloadError(cause)


def _addresses_of(host: str, ours: Ask) -> list[str]:
    found = [host] if is_address(host) else ours(host)
    return found or [str(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


class _Receiver(dns.transaction.TransactionManager):
    """Writes a transfer to the draft. To dnspython it is a zone, and that zone's transaction."""

    def __init__(self, zone: dns.name.Name, download: Download) -> None:
        self._zone, self._download, self._draft, self._size = zone, download, download.draft, 0
        self._soa: dns.rdataset.Rdataset | None = None
        self._added: dict[bytes, bytes] = {}
        self._deleted: set[bytes] = set()

    def origin_information(self) -> tuple[dns.name.Name, bool, dns.name.Name]:
        return self._zone, False, self._zone

    def writer(self, replacement: bool = False) -> dns.transaction.Transaction:
        self._is_whole = replacement
        self._draft.seek(0)
        self._draft.truncate()
        self._draft.write(bytes(TransferHeader(0, 0)) + f"$ORIGIN {self._zone}\n".encode())
        return cast(Any, self)  # type: ignore[no-any-return]

    def add(self, name: dns.name.Name, rdataset: dns.rdataset.Rdataset) -> None:
        for line in self._lines(name, rdataset):
            if self._is_whole:
                self._draft.write(line)
            else:
                self._added[_identity(line)] = line

    def delete_exact(self, name: dns.name.Name, rdataset: dns.rdataset.Rdataset) -> None:
        for line in self._lines(name, rdataset):
            if not self._added.pop(_identity(line), None):
                self._deleted.add(_identity(line))

    def replace(self, _: dns.name.Name, soa: dns.rdataset.Rdataset) -> None:
        self._soa = soa

    def commit(self) -> None:
        """The draft takes the copy's place only when all is well, so there is nothing to do here."""

    rollback = commit

    def finish(self, copy: Path) -> None:
        if not self._is_whole:
            with copy.open("rb") as old:
                header, _ = old.readline(), old.readline()
                for line in old:
                    if (identity := _identity(line)) in self._deleted:
                        self._deleted.remove(identity)
                    elif identity not in self._added and not (self._soa and identity.startswith(b"@ soa ")):
                        self._spend(line)
                        self._draft.write(line)
            if self._deleted:
                raise dns.exception.FormError("the changes do not fit our copy")  # type: ignore[no-untyped-call]
            self._draft.writelines(self._added.values())
        if self._soa:
            self._draft.writelines(self._lines(self._zone, self._soa))
            header = bytes(TransferHeader(self._soa[0].serial, self._soa[0].refresh))
        self._draft.seek(0)
        self._draft.write(header)

    def _lines(self, name: dns.name.Name, rdataset: dns.rdataset.Rdataset) -> list[bytes]:
        start = f"{name.relativize(self._zone)} {rdataset.ttl} {RdataType.to_text(rdataset.rdtype)}"
        return [self._spend(f"{start} {rdata}\n".encode()) for rdata in rdataset]

    def _spend(self, line: bytes) -> bytes:
        if self._download.stop.is_set():
            raise InterruptedError
        self._size += len(line)
        self._download.check_size(self._size)
        return line


def _identity(line: bytes) -> bytes:
    """Returns what identifies a line's record, which is everything but its TTL and its letter case."""
    owner, _, rest = line.lower().partition(b" ")
    return owner + b" " + rest.partition(b" ")[2]
