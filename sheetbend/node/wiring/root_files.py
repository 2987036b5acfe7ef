"""The files that recursion and validation start from: root hints, trust anchors and the root keys' saved state."""

import logging
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Literal

from dns.rdatatype import RdataType
from pydantic import BaseModel, ConfigDict

from resolver.dnssec.keys import Key
from resolver.dnssec.rollover import KeyStates
from resolver.rrcache.delegation import Address, Hints
from resolver.stages.addresses import ADDRESS_TYPES
from resolver.stages.records import DataError, Record
from resolver.wire import names
from resolver.wire.dnssec import Dnskey
from resolver.wire.names import ROOT, Name
from sheetbend.base import durable
from sheetbend.base.errors import ConfigError
from sheetbend.base.files import read_text
from sheetbend.config.zone_file import read_records

log = logging.getLogger(__name__)


def read_hints(path: Path) -> Hints:
    records = _records(path)
    hosts = [each.rdata.lower() for each in records if (each.owner, each.rdtype) == (ROOT, RdataType.NS)]
    addresses = [(each.owner, str(ip_address(each.rdata))) for each in records if each.rdtype in ADDRESS_TYPES]
    hints = {host: tuple(Address(address) for name, address in addresses if name == host) for host in hosts}
    if not any(hints.values()):
        raise ConfigError(f'{path}: no root server: it needs an NS record for "." and an A or AAAA record for its host')
    return hints


def read_anchors(path: Path) -> dict[Name, list[bytes]]:
    """Reads a file of trust anchors, and returns each as the data of a DS record. Raises ConfigError."""
    anchors: dict[Name, list[bytes]] = {}
    for name, rdtype, _, wire in _records(path):
        if rdtype not in (RdataType.DS, RdataType.DNSKEY, RdataType.RRSIG):
            raise ConfigError(
                f"{path}: {names.to_text(name)} has a record of type {RdataType.to_text(RdataType.make(rdtype))}, "
                "but a trust anchor is a DS or DNSKEY record"
            )
        if not (fields := Dnskey.read(wire)):  # a DS has as many bytes before its digest
            raise ConfigError(f"{path}: the trust anchor for {names.to_text(name)} lacks its key or digest")
        if rdtype != RdataType.RRSIG:
            anchors.setdefault(name, []).append(wire if rdtype == RdataType.DS else Key(fields).ds(name).write())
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


def _records(path: Path) -> list[Record]:
    """Returns the records of a file in zone-file format, each once. TTLs are optional, and names start at the root."""
    try:
        records = read_records(read_text(path).splitlines(), str(path), ROOT, 0)
        return list(dict.fromkeys(record._replace(ttl=0) for _, record in records))
    except DataError as error:
        raise ConfigError(str(error)) from None
