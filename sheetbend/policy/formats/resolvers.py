"""Lists that are written as configuration for dnsmasq or Unbound. In both programs the longest name decides."""

import re
from ipaddress import ip_network

from dns.rdatatype import RdataType

from resolver.stages.blocking.rules import Action, Rank, Reach
from resolver.stages.records import Record
from resolver.wire.names import ROOT, host_name
from resolver.wire.writer import ASKED
from sheetbend.config.zone_file import read_record
from sheetbend.policy.formats.rules import TREE, Line, UnsupportedError, answering

SETTING = re.compile(r"(?:--)?([a-z][a-z-]+)(?:\s*=|:(?!//))\s*(.*)", re.IGNORECASE)

_OTHER_SETTINGS = {"cname", "host-record", "txt-record", "ptr-record", "ipset", "nftset", "local-data-ptr", "include"}
_ZONE_TYPES = {
    **dict.fromkeys(("always_nxdomain", "always_null", "static", "redirect", "inform_redirect"), Action.BLOCK),
    **dict.fromkeys(("refuse", "always_refuse", "deny", "always_deny", "inform_deny"), Action.BLOCK),
    **dict.fromkeys(("transparent", "always_transparent", "typetransparent", "inform"), Action.PASS),
    "always_nodata": Action.NODATA,
}


class SettingReader:
    """Reads the dnsmasq and Unbound settings of one list, line by line."""

    def __init__(self) -> None:
        self._redirected = ROOT
        """The last zone of type `redirect`, whose data holds for all names below it."""

    def read(self, key: str, value: str) -> list[Line] | None:
        """Returns one setting's rules, or None if it is neither program's setting. Raises UnsupportedError."""
        try:
            match key.lower():
                case "server" if not value:
                    return []
                case "address" | "server" | "local":
                    return _dnsmasq(key.lower(), value)
                case "bogus-nxdomain":
                    return [Line(ip_network(value, strict=False), "bogus-nxdomain=\0")]
                case "local-zone":
                    return [self._zone(*value.lower().split())]
                case "local-data":
                    return [self._data(value[1:-1] if value[:1] in "\"'" else value)]
                case other if other in _OTHER_SETTINGS:
                    raise UnsupportedError
        except (ValueError, KeyError, TypeError):
            raise UnsupportedError from None
        return None

    def _zone(self, zone: str, kind: str) -> Line:
        name, kind = _name(zone.strip("\"'")), kind.strip("\"'")
        if kind.endswith("redirect"):
            self._redirected = name
        return Line([name], f'local-zone: "\0" {kind}', TREE, _ZONE_TYPES[kind])

    def _data(self, text: str) -> Line:
        record = read_record(text, 0)
        if record.owner == ROOT:
            raise UnsupportedError
        action: Action | Record = record._replace(owner=ASKED, ttl=0)
        if record.rdtype in (RdataType.A, RdataType.AAAA):
            action = answering(text.split()[-1])
        reach = TREE if record.owner == self._redirected else Reach.NAME
        rank = Rank.BLOCK if action is Action.BLOCK else Rank.REWRITE  # data comes before the type of its zone
        return Line([record.owner], f'local-data: "\0 {text.split(None, 1)[1]}"', reach, action, rank)


def _dnsmasq(key: str, value: str) -> list[Line]:
    before, *zones, target = value.split("/")
    if before or not zones or (key != "address" and target not in ("", "#")):
        raise UnsupportedError  # a list does not choose our upstreams
    if target == "#":
        action: Action | Record = Action.BLOCK if key == "address" else Action.PASS
    else:
        action = answering(target) if target else Action.BLOCK
    return [
        Line([_name(zone.removeprefix(star).lstrip("."))], f"{key}=/{star}\0/{target}", reach, action)
        for zone in zones
        for star, reach in [("*.", Reach.BELOW) if zone.startswith("*.") else ("", TREE)]
    ]


def _name(text: str) -> bytes:
    if not (name := host_name(text)):
        raise UnsupportedError
    return name
