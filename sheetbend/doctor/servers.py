"""The checks that ask other servers: upstreams, stub zones, the root, and whether the network meddles with port 53."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import closing

import dns.flags
import dns.message
import dns.name
import dns.rcode
from dns.rdatatype import RdataType

from boundary.exchange import Cause
from boundary.networks import is_private, is_public
from resolver.result import ResolutionError
from resolver.wire.names import ROOT
from resolver.wire.records import RD, make_key
from resolver.wire.requests import write_query
from sheetbend.base.errors import UserError
from sheetbend.config.forward import SYSTEM_RESOLVER, ForwardZone
from sheetbend.config.host_network import RESOLVER_FILES, source_address
from sheetbend.config.schema import Config
from sheetbend.control.health.resolving import PORTAL_ADVICE
from sheetbend.doctor.asking import ask_server
from sheetbend.doctor.finding import Finding, fault, note, ok
from sheetbend.doctor.machine import SET_THE_CLOCK
from sheetbend.node.wiring.resolution import build_resolver
from sheetbend.node.wiring.root_data import ROOT_HINTS
from sheetbend.node.wiring.specs import Specs
from sheetbend.node.wiring.upstreams import build_forwarders
from transports.client.trust import CertificateTrust
from transports.endpoint import Endpoint

SECONDS = 4
ROOTS_TRIED = 3
NOBODY = Endpoint("udp", "192.0.2.254", 53)
"""An address for documentation (RFC 5737). Whatever answers there answers for every address."""

GO_AROUND = f'forward the zone "." to a tls:// or https:// upstream{PORTAL_ADVICE}'


def server_checks(specs: Specs) -> Iterator[Awaitable[list[Finding]]]:
    config = specs.config
    upstreams = [(table, server) for table in config.forward for server in table.upstreams]
    for table, server in upstreams:
        yield _check_upstream(config, table, server)
    for stub in config.stub:
        for server in stub.servers:
            yield _check_stub(stub.zone, server)
    plain = [server for _, server in upstreams if server.port == 53 and server.numeric]
    if any(is_public(server.host) for server in plain):
        yield _check_interception()
    routes = {table.zone: table.dnssec for tables in (config.forward, config.stub) for table in tables}
    if dns.name.root not in routes:
        yield _check_roots(specs)
    if config.dnssec.enabled and routes.get(dns.name.root, True):
        yield _check_validation(config)


async def _check_upstream(config: Config, table: ForwardZone, server: Endpoint) -> list[Finding]:
    if server == SYSTEM_RESOLVER:
        remedy = f"join a network; its resolver must show in one of {', '.join(RESOLVER_FILES)}"
        return [fault("upstream system: the system names no resolver but this one", remedy)]
    alone = config.model_copy(update={"forward": (table.model_copy(update={"upstreams": (server,)}),)})
    name, began = f"{server.scheme}://{server.authority}", asyncio.get_running_loop().time()
    with closing(build_forwarders(alone, secrets.token_bytes(32))) as forwarders:
        try:
            await forwarders[table.zone].ask(make_key(table.zone.to_digestable(), RdataType.NS), True, began + SECONDS)
        except ResolutionError as error:
            return [fault(str(error), _remedy(server, str(error)) + PORTAL_ADVICE * _is_beyond_the_network(server))]
    took = f"{(asyncio.get_running_loop().time() - began) * 1000:.0f} ms"
    return [ok(f"upstream {name} answers in {took}{', and its certificate is trusted' * server.encrypted}")]


def _is_beyond_the_network(server: Endpoint) -> bool:
    return not (server.numeric and is_private(server.host))


def _remedy(server: Endpoint, cause: str) -> str:
    if Cause.UNTRUSTED in cause:
        return "give the certificate's name after # in the URL, and a private authority in ca_file; check the clock"
    if "REFUSED" in cause:
        return "have its operator allow this machine, or choose another upstream"
    if ":" in server.host and not source_address(server.host):
        return "this machine has no IPv6 route to it; use the upstream's IPv4 address"
    return "check its address and port" + "; if the network blocks them, use https://" * (server.port in (53, 853))


async def _check_stub(zone: dns.name.Name, server: Endpoint) -> list[Finding]:
    name, reply = f"the server {server.authority} of the stub zone {zone}", await _ask(server, zone.to_digestable())
    if isinstance(reply, str):
        return [fault(f"{name}: {reply}", "check its address, and that it runs")]
    if not reply.flags & dns.flags.AA:
        rcode = dns.rcode.to_text(reply.rcode())
        return [fault(f"{name} is not authoritative for it ({rcode})", "if it is a resolver, use [[forward]] for it")]
    return [ok(f"{name} answers")]


async def _check_interception() -> list[Finding]:
    if isinstance(await _ask(NOBODY, ROOT, RD, SECONDS / 2), str):
        return [ok("port 53 is not intercepted")]
    return [fault(f"port 53 is intercepted: {NOBODY.host}, where no server is, answered", GO_AROUND)]


async def _check_roots(specs: Specs) -> list[Finding]:
    roots = [address for addresses in (specs.resolver.hints or ROOT_HINTS).values() for address in addresses]
    settings = specs.config.recursion
    ways = {
        (scheme, f"IPv{version}"): [Endpoint(scheme, *each) for each in roots if (":" in each.host) == (version == 6)]
        for version, wanted in ((4, settings.ipv4), (6, settings.ipv6))
        for scheme in ("udp", "tcp")
        if wanted
    }
    routed = {way: servers for way, servers in ways.items() if servers and source_address(servers[0].host)}
    if not routed:
        return [fault("there is no route to the root servers", "connect this machine to a network")]
    replies = dict(zip(routed, await asyncio.gather(*map(_ask_any, routed.values())), strict=True))
    if any(reply and (reply.flags & dns.flags.RA or not reply.flags & dns.flags.AA) for reply in replies.values()):
        return [fault("port 53 is intercepted: a resolver answers in the root servers' place", GO_AROUND)]
    if not (working := {family for (scheme, family), reply in replies.items() if reply and scheme == "udp"}):
        return [fault("port 53 is blocked: no root server answers", GO_AROUND)]
    findings = []
    for family in sorted({family for (_, family), servers in ways.items() if servers}):
        turn_off = f"set recursion.{family.lower()} = false"
        if ("udp", family) not in routed:
            findings.append(note(f"there is no {family} route", f"none is needed; you may {turn_off}"))
        elif family not in working:
            findings.append(
                fault(f"{family} has a route, but no root server answers over it", f"mend it, or {turn_off}")
            )
        elif not replies["tcp", family]:
            findings.append(fault(f"TCP port 53 is blocked over {family}", "open it, since large answers need it"))
        else:
            findings.append(ok(f"the root servers answer over {family}, by UDP and TCP"))
    return findings


async def _check_validation(config: Config) -> list[Finding]:
    with closing(build_forwarders(config, secrets.token_bytes(32))) as forwarders:
        resolver = build_resolver(config, forwarders, Counter(), keep_state=False)
        try:
            deadline = asyncio.get_running_loop().time() + SECONDS
            result = await resolver.resolve(make_key(ROOT, RdataType.DNSKEY), False, deadline)
        except ResolutionError as error:
            if resolver.clock_error:
                side = f"{abs(resolver.clock_error) // 3600} h {'ahead' if resolver.clock_error > 0 else 'behind'}"
                return [fault(f"the root's signatures show the clock to be at least {side}", SET_THE_CLOCK)]
            remedy = "mend any fault above; an upstream that drops signatures needs dnssec = false in its [[forward]]"
            return [fault(f"the root's keys cannot be validated: {error}", remedy)]
    return [ok("the root's keys validate, so the clock is about right")] * result.secure


async def _ask_any(servers: Sequence[Endpoint]) -> dns.message.Message | None:
    replies = await asyncio.gather(*(_ask(server, ROOT) for server in servers[:ROOTS_TRIED]))
    return next((reply for reply in replies if not isinstance(reply, str)), None)


async def _ask(server: Endpoint, zone: bytes, flags: int = 0, seconds: float = SECONDS) -> dns.message.Message | str:
    """Returns the reply about the zone's SOA record, or why there is none."""
    key = make_key(zone, RdataType.SOA)
    try:
        reply = await ask_server(server, CertificateTrust(), key, write_query(key, flags, dnssec_ok=False), seconds)
    except UserError as error:
        return str(error)
    return dns.message.from_wire(reply, question_only=True, continue_on_error=True)
