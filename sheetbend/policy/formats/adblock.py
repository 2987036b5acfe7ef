"""The DNS part of the Adblock syntax, as AdGuard's "DNS filtering rules syntax" defines it."""

import re
from contextlib import suppress
from ipaddress import ip_address, ip_network

import dns.exception
import dns.rdatatype
from dns.rdatatype import RdataType

from boundary.networks import Network, parse_network
from resolver.stages.blocking.rules import Action, Rank, Reach, Scope
from resolver.stages.records import Record
from resolver.wire.names import Name, host_name
from resolver.wire.writer import ASKED
from sheetbend.config.zone_file import read_record
from sheetbend.policy.formats.rules import TREE, Line, UnsupportedError

_RULE = re.compile(r"(@@)?(/.+/|[^$\s]*)(?:\$([a-z].*))?", re.IGNORECASE)
_MASK = re.compile(r"(\|\||\||://|)([\w.*-]*|\[?[0-9a-f:*]+\]?)(\^\*?\|?|\||)", re.IGNORECASE)
_FRAGMENT = re.compile(r"\.[^.]+\..+|[.-].+[.-]")
"""Matches parts of names, such as `.ads.example` or `-tracker-`, which have no other sign of being a rule."""
_STARTS = {"||": r"(?:^|\.)", "|": "^", "://": "^", "": ""}
_MODIFIERS = {"important", "badfilter", "denyallow", "dnstype", "client", "dnsrewrite"}
_RANKS = {
    (False, False): Rank.BLOCK,
    (False, True): Rank.IMPORTANT_BLOCK,
    (True, False): Rank.EXCEPTION,
    (True, True): Rank.IMPORTANT_EXCEPTION,
}
_RCODES = {
    "NOERROR": Action.NODATA,
    "NXDOMAIN": Action.NXDOMAIN,
    "REFUSED": Action.REFUSED,
    "SERVFAIL": Action.SERVFAIL,
}


def read_adblock(text: str) -> Line | None:
    """Reads one rule. Returns None for a browser's rule or any other text. Raises UnsupportedError."""
    if not (parts := _RULE.fullmatch(text)):
        return None
    exception, mask, options = bool(parts[1]), parts[2], _split(",", parts[3] or "")
    modifiers = {name.lower(): value for name, _, value in (option.partition("=") for option in options)}
    if not modifiers.keys() <= _MODIFIERS:
        if "ctag" in modifiers:
            raise UnsupportedError
        return None
    try:
        scope = _scope(modifiers)
        rewrite = _rewrite(modifiers["dnsrewrite"], exception) if "dnsrewrite" in modifiers else None
    except (ValueError, dns.exception.DNSException):
        raise UnsupportedError from None
    if not (found := _subject(mask, marked=exception or bool(modifiers), narrowed=bool(scope))):
        return None
    subject, reach, word = found
    form = text[: parts.start(2)] + (mask.replace(word, "\0", 1) if word else mask) + text[parts.end(2) :]
    important = "important" in modifiers
    if rewrite:
        action, rank = rewrite, Rank.IMPORTANT_REWRITE if important else Rank.REWRITE
    else:
        action, rank = Action.PASS if exception else Action.BLOCK, _RANKS[exception, important]
    return Line(subject, form, reach, action, rank, scope, "badfilter" in modifiers, bool(exception and rewrite))


def _subject(mask: str, marked: bool, narrowed: bool) -> tuple[list[Name] | Network | str, Reach, str] | None:
    """Returns what a rule matches, its reach, and the word that spells it. It uses a pattern only as a last resort."""
    if len(mask) > 2 and mask[0] == mask[-1] == "/":
        return mask[1:-1], TREE, ""
    if not (parts := _MASK.fullmatch(mask)):
        return None
    start, body, end = parts.groups()
    if end and (start or body[:1].isdigit()):
        with suppress(ValueError):
            return ip_network(body.strip("[]")), TREE, body.strip("[]")
    below = re.fullmatch(r"\*?\.(.+)", body) if end and (not start or body[:1] == "*") else None
    if end and (start or below) and (name := host_name(word := below[1] if below else body)):
        return [name], Reach.BELOW if below else TREE if start == "||" else Reach.NAME, word
    is_rule = start or end or marked or "*" in body or _FRAGMENT.fullmatch(body)
    too_wide = sum(map(str.isalnum, body)) < (1 if start else 3) and not narrowed
    if not is_rule or too_wide or not body.isascii() or (":" in body and "*" not in body) or body[:1] == "[":
        return None
    return _STARTS[start] + re.sub(r"\*+", ".*", body.lower().replace(".", r"\.")) + "$" * bool(end), TREE, ""


def _split(separator: str, text: str) -> list[str]:
    """Splits the text at each separator that has no backslash before it."""
    return re.findall(rf"(?:\\.|[^\\{separator}])+", text)


def _scope(modifiers: dict[str, str]) -> Scope | None:
    values = {name: _split("|", modifiers[name]) for name in ("dnstype", "denyallow", "client") if name in modifiers}
    if not all(values.values()):
        raise ValueError("a modifier has no value")
    types, not_types = ([dns.rdatatype.from_text(each) for each in half] for half in _halves(values.get("dnstype", [])))
    zones = [host_name(zone) for zone in values.get("denyallow", [])]
    if None in zones:
        raise ValueError("not a name")
    clients, not_clients = (frozenset(map(_client, half)) for half in _halves(values.get("client", [])))
    scope = Scope(frozenset(types), frozenset(not_types), frozenset(filter(None, zones)), clients, not_clients)
    return scope if values else None


def _halves(values: list[str]) -> tuple[list[str], list[str]]:
    """Divides a modifier's values into the included ones, and those that a tilde excludes."""
    return [value for value in values if value[0] != "~"], [value[1:] for value in values if value[0] == "~"]


def _client(value: str) -> str:
    """Normalises a value of `$client` to a network, or to a name in lower case."""
    name = re.sub(r"\\(.)", r"\1", re.sub(r"""^(['"])(.*)\1$""", r"\2", value))
    return str(parse_network(name) or name.lower())


def _rewrite(value: str, exception: bool) -> Action | Record:
    """Reads the value of `$dnsrewrite`, which is `RCODE;TYPE;DATA`, or an rcode, an address or a name alone."""
    if not value:
        return Action.PASS if exception else Action.NODATA
    if ";" in value or (value.isalpha() and value.isupper()):
        rcode, rdtype, data = (*value.split(";", 2), "", "")[:3]
        if rcode.upper() not in _RCODES:
            raise ValueError(rcode)
        if rcode.upper() != "NOERROR" or not rdtype:
            return _RCODES[rcode.upper()]
    else:
        rdtype, data = "CNAME", value
        with suppress(ValueError):
            rdtype = "A" if ip_address(value).version == 4 else "AAAA"
    data = data.replace("\\,", ",")
    if rdtype.upper() == RdataType.TXT.name:
        data = '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", data))
    return read_record(f". {rdtype} {data}", 0)._replace(owner=ASKED)
