"""The files that recursion and validation start from: root hints, trust anchors and the root keys' saved state."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import dns.exception
import dns.rdata
import dns.rdataclass
import dns.tokenizer
import dns.zone
import dns.zonefile
from dns.rdatatype import RdataType
from pydantic import BaseModel, ConfigDict

from resolver.dnssec.keys import Key
from resolver.dnssec.rollover import KeyStates
from resolver.rrcache.delegation import Address, Hints
from resolver.wire import names
from resolver.wire.dnssec import Dnskey
from resolver.wire.names import ROOT, Name
from sheetbend.base import durable
from sheetbend.base.errors import ConfigError
from sheetbend.base.files import read_text

log = logging.getLogger(__name__)


def read_hints(path: Path) -> Hints:
    records = list(_records(path))
    hosts = [rdata.to_digestable() for name, rdata in records if _is_root_ns(name, rdata)]
    addresses = [(name, rdata) for name, rdata in records if rdata.rdtype in (RdataType.A, RdataType.AAAA)]
    hints = {host: tuple(Address(rdata.to_text()) for name, rdata in addresses if name == host) for host in hosts}
    if not any(hints.values()):
        raise ConfigError(f'{path}: no root server: it needs an NS record for "." and an A or AAAA record for its host')
    return hints


def read_anchors(path: Path) -> dict[Name, list[bytes]]:
    """Reads a file of trust anchors, and returns each as the data of a DS record. Raises ConfigError."""
    anchors: dict[Name, list[bytes]] = {}
    for name, rdata in _records(path):
        wire = rdata.to_digestable()
        if rdata.rdtype not in (RdataType.DS, RdataType.DNSKEY, RdataType.RRSIG):
            raise ConfigError(
                f"{path}: {names.to_text(name)} has a record of type {RdataType.to_text(rdata.rdtype)}, "
                "but a trust anchor is a DS or DNSKEY record"
            )
        if not (fields := Dnskey.read(wire)):  # a DS has as many bytes before its digest
            raise ConfigError(f"{path}: the trust anchor for {names.to_text(name)} lacks its key or digest")
        if rdata.rdtype != RdataType.RRSIG:
            anchors.setdefault(name, []).append(wire if rdata.rdtype == RdataType.DS else Key(fields).ds(name).write())
    if not anchors:
        raise ConfigError(f"{path}: no DS or DNSKEY record; to turn validation off, set validate = false in [dnssec]")
    return anchors


class _Saved(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", defer_build=True)

    version: Literal[1] = 1
    trusted: tuple[bytes, ...] = ()
    pending: tuple[tuple[bytes, int], ...] = ()
    revoked: tuple[bytes, ...] = ()


class RootKeyFile:
    """Stores the root keys' rollover state. If the file is lost, validation starts again from the built-in keys."""

    def __init__(self, state_dir: Path, *, writable: bool) -> None:
        self._path = state_dir / "root-keys.json"
        self._writable = writable
        self._document = b""
        self._states = KeyStates()

    @property
    def states(self) -> KeyStates:
        """The keys' present states. Reading it also picks up what other workers have saved."""
        try:
            if self._writable:
                durable.load(self._path, self._take)
            else:
                with suppress(FileNotFoundError, ValueError):
                    self._take(self._path.read_bytes())
        except OSError as error:
            log.warning("cannot read %s: %s", self._path, error.strerror)
        return self._states

    @states.setter
    def states(self, states: KeyStates) -> None:
        changed, self._states = states != self._states, states
        if changed and self._writable:
            durable.save(self._path, _Saved(**states._asdict()).model_dump_json(indent=2).encode())

    def _take(self, document: bytes) -> None:
        if document != self._document or not document:
            saved = _Saved.model_validate_json(document)
            self._document, self._states = document, KeyStates(saved.trusted, saved.pending, saved.revoked)


def _is_root_ns(name: Name, rdata: dns.rdata.Rdata) -> bool:
    return name == ROOT and rdata.rdtype == RdataType.NS


def _records(path: Path) -> Iterator[tuple[Name, dns.rdata.Rdata]]:
    """Yields the records of a file in zone-file format. TTLs are optional, and names start at the root."""
    tokens = dns.tokenizer.Tokenizer(text := read_text(path), "")
    zone = dns.zone.Zone(".", relativize=False)
    try:
        with zone.writer() as writer:
            directives = ("$ORIGIN", "$TTL")
            dns.zonefile.Reader(tokens, dns.rdataclass.IN, writer, allow_directives=directives, default_ttl=0).read()
    except (dns.exception.DNSException, ValueError) as error:
        # The tokenizer may already have passed the end of the faulty line.
        line = text.count("\n", 0, len(text[: tokens.file.tell()].rstrip())) + 1
        cause = re.sub(r"^.*?:\d+: ", "", str(error))
        raise ConfigError(f"{path}: line {line}: {cause}") from None
    for name, _, rdata in zone.iterate_rdatas():
        yield name.to_digestable(), rdata
