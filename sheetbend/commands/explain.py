"""`sheetbend explain NAME`: runs the local stages on one question. It needs no server, and sends nothing."""

import argparse
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path

import dns.name
import dns.rcode
import dns.rdatatype
from dns.rdatatype import RdataType

from boundary.items import Client
from boundary.networks import within
from resolver.cache.entry import Entry
from resolver.cache.packing import unpack
from resolver.local.groups import Group
from resolver.local.policy import LONGEST_CHAIN, NO_PERMIT, Case
from resolver.local.records import Verdict
from resolver.result import Question
from resolver.stages import DROP, TRUNCATE, Asked
from sheetbend.config.fields import parse_name
from sheetbend.config.load import load
from sheetbend.config.schema import Config
from sheetbend.errors import UserError
from sheetbend.wiring.local import build_local

UNRESOLVED = Entry(dns.rcode.NOERROR)
"""Stands for the public answer, which is not fetched."""

STAGES = {
    "blocklist": "blocked by a blocklist",
    "rpz": "blocked or rewritten by a response policy zone (rpz)",
    "hosts": "answered locally from a hosts file",
    "zone": "answered locally from a zone file",
    "records": "answered locally from the configuration's records",
    "special_use": "answered locally as a special-use name",
    "discovery": "answered locally by discovery",
    "dns64": "answered locally by DNS64",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a domain name, or an address for its reverse name")
    parser.add_argument("type", metavar="TYPE", nargs="?", help="the record type (default: A)")
    parser.add_argument("--client", type=ip_address, metavar="ADDRESS", help="the address that asks")
    parser.add_argument("--group", metavar="NAME", help="the group that asks, as through its DoH path")
    parser.add_argument("--config", type=Path, metavar="FILE", help="the server's configuration file")


def run(args: argparse.Namespace) -> int:
    question = _question(args.name, args.type)
    config = load(args.config)
    if args.client and not within(str(args.client), config.allow):
        print(f"{question.name} {question.rdtype.name}: refused, as {args.client} is not in `allow`")
        return 0
    local = build_local(config, ["localhost"])
    group = local.groups.of(Client(str(args.client), "udp")) if args.client else local.groups.default
    if args.group is not None:
        if args.group not in local.groups.by_name:
            raise UserError(f"there is no group {args.group!r}; there are: {', '.join(local.groups.by_name) or 'none'}")
        group = local.groups.by_name[args.group]
    print(*_story(config, group, question), sep="\n")
    for tally in local.tallies:
        if tally.absent:
            print(f"note: {tally}")
    return 0


def _question(name: str, rdtype: str | None) -> Question:
    try:
        name, usual = ip_address(name).reverse_pointer, "PTR"
    except ValueError:
        usual = "SVCB" if name.lower().startswith("_dns.") else "A"
    try:
        return Question(parse_name(name), dns.rdatatype.from_text(rdtype or usual))
    except dns.rdatatype.UnknownRdatatype:
        raise UserError(f"{rdtype!r} is not a record type") from None
    except ValueError as error:
        raise UserError(str(error)) from None


def _story(config: Config, group: Group, question: Question) -> Iterator[str]:
    """One paragraph for the name, and one for each local CNAME's target."""
    asked = Asked(question.key, datagram=True, dnssec_ok=False, checking_disabled=False, now=0)
    case = Case(asked, lambda key: UNRESOLVED)
    for _ in range(LONGEST_CHAIN + 1):
        question = Question.from_key(case.asked.key)
        verdict = group.policy.decide(case)
        public = verdict.entry is UNRESOLVED
        yield f"{question.name} {question.rdtype.name}: {_route(config, question) if public else STAGES[verdict.stage]}"
        if group.name:
            yield f"  group: {group.name}"
        yield from _remarks(config, case) if public else _details(question, verdict)
        if not verdict.alias:
            return
        case = group.policy.follow(case, verdict)
    yield "the CNAME records make a loop or too long a chain, so the answer is SERVFAIL"


def _route(config: Config, question: Question) -> str:
    in_parent = question.rdtype == RdataType.DS and question.name != dns.name.root
    name = question.name.parent() if in_parent else question.name
    routes = {dns.name.root: "resolved by recursion from the root"}
    for forward in config.forward:
        routes[forward.zone] = f"forwarded to {', '.join(map(str, forward.upstreams))} (zone {forward.zone})"
    for stub in config.stub:
        routes[stub.zone] = f"asked of {', '.join(each.authority for each in stub.servers)} (stub zone {stub.zone})"
    return routes[max((zone for zone in routes if name.is_subdomain(zone)), key=len)] + ", unless it is cached"


def _remarks(config: Config, case: Case) -> Iterator[str]:
    if case.permit.source:
        yield f"  allowed by: {case.permit.source}"
    elif case.permit is NO_PERMIT and any(
        table.blocklists or table.rpz for table in (config.local, *config.local.groups)
    ):
        yield "  no list matches the name; CNAME targets and addresses are checked when the answer comes"


def _details(question: Question, verdict: Verdict) -> Iterator[str]:
    yield f"  source: {verdict.source}"
    if verdict.entry is DROP:
        yield "  answer: none over UDP, and REFUSED over other transports"
    elif verdict.entry is TRUNCATE:
        yield "  answer: over UDP, an order to ask again over TCP"
    elif verdict.stage != "discovery":  # its records depend on the certificate
        result = unpack(question.key, verdict.entry, 0)
        empty = "no records of this type" if result.rcode == dns.rcode.NOERROR else result.rcode.name
        for line in [line for rrset in result.answer for line in rrset.to_text().splitlines()] or [empty]:
            yield f"  answer: {line}"
