"""Says why a question gets its answer. It sends the question along the query path, and reads the verdicts."""

import asyncio
import shlex
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from ipaddress import ip_address
from typing import NamedTuple

import dns.name
import dns.rcode
import dns.rdatatype
from dns.edns import EDECode

from boundary.items import Client
from boundary.networks import within
from resolver.cache.packing import unpack
from resolver.config import CoreConfig
from resolver.core import Core
from resolver.result import Result
from resolver.rrcache.effort import Subscribers
from resolver.stages.query import DROP, TRUNCATE, Answer
from resolver.verdict import Kind, Verdict
from resolver.wire import names
from resolver.wire.objects import to_lines
from resolver.wire.records import RD, Key, describe, holder, make_key, split_key
from resolver.wire.requests import write_query
from sheetbend.base.errors import UserError
from sheetbend.config import store_file
from sheetbend.config.fields import host_of, parse_name
from sheetbend.config.host_network import HostNetwork
from sheetbend.config.schema import Config
from sheetbend.node.waterfall import Waterfall, describe_steps, describe_wait
from sheetbend.policy.clients import Roster
from sheetbend.policy.groups import STRANGER
from sheetbend.policy.local import Local, build_local
from sheetbend.policy.own_rules import RulesInForce
from transports.endpoint import is_address

STAGES = {
    "admission": "refused",
    "middleware": "answered by a middleware",
    "own_rule": "blocked by a rule of your own",
    "blocklist": "blocked by a blocklist",
    "canary": "denied, so that programs do not bypass this server's blocking",
    "safe_search": "sent to the engine's safe search",
    "rpz": "blocked or rewritten by a response policy zone (rpz)",
    "hosts": "answered locally from a hosts file",
    "zone": "answered locally from a zone file",
    "records": "answered locally from the configuration's records",
    "special_use": "answered locally as a special-use name",
    "discovery": "answered locally by discovery",
    "dns64": "answered locally by DNS64",
    "rebinding": "changed by rebinding protection",
    "alias_loop": "the CNAME records make a loop or too long a chain, so the answer is SERVFAIL",
}


class ExplainRequest(NamedTuple):
    """The question to explain, as the user typed it. An empty text stands for the default."""

    name: str
    rdtype: str = ""
    client: str = ""
    group: str = ""
    device: str = ""
    """The client's name in the history. It counts only if one of `[[clients]]` has it."""


async def explain(request: ExplainRequest, core: Core, config: Config, local: Local, *, resolves: bool) -> list[str]:
    """Answers the question, and returns a paragraph on it and on each one that it leads to. Raises UserError."""
    key = question_of(request.name, request.rdtype)
    if request.client and not is_address(request.client):
        raise UserError(f"the client {request.client!r} is not an IP address")
    if request.client and within(request.client, config.deny):
        return [f"{describe(*split_key(key)[:2])}: refused, as {request.client} is in `deny`"]
    device = next((each for each in config.clients if each.name == request.device), None)
    if request.client and not within(request.client, config.allow) and not (device and (device.id or device.cert)):
        return [f"{describe(*split_key(key)[:2])}: refused, as {request.client} is not in `allow`"]
    client, groups = Client(request.client or "127.0.0.1", "udp", datagram=True), local.groups
    if device:
        client = client._replace(name=device.name, group=device.group or "")
    elif request.client:
        client = core.config.identify(client)
    if request.group and request.group not in groups.by_name:
        raise UserError(f"there is no group {request.group!r}; there are: {', '.join(groups.by_name) or 'none'}")
    policy = groups.by_name.get(request.group) or groups.of(STRANGER)
    policy = groups.of(client, request.group) if request.client or device else policy
    waterfall = Waterfall()
    final, trail = await core.explain(write_query(key, RD, dnssec_ok=False), client, policy, waterfall.add)
    timing = waterfall.finish()
    steps = [(question.key, answer) for question, answer in sorted(trail, key=lambda step: step[0].hops)]
    if final.verdict.stage in ("admission", "middleware"):
        steps.insert(0, (key, final))
    elif key not in dict(steps):  # a middleware asked for something else
        steps.insert(0, (key, final._replace(verdict=Verdict(Kind.LOCAL, "middleware"))))
    lines = []
    for key, answer in steps:
        lines.append(f"{describe(*split_key(key)[:2])}: {_stage(answer) or _route(config, key, answer, resolves)}")
        lines += [f"  group: {policy.group}"] if policy.group else []
        if own := local.in_force.ruling_behind(answer.verdict.source, answer.verdict.rule):
            lines += [f"  service: {own.service}"] if own.service else []
            lines.append(f"  to remove the rule: sheetbend settings remove rules {shlex.quote(own.key)}")
        lines += _details(key, answer, resolves)
    if timing["steps"]:
        lines += [f"wait: {describe_wait(timing)}", *(f"  step: {line}" for line in describe_steps(timing))]
    lines += ["note: blocking is paused"] * local.in_force.is_paused(policy.group)
    return lines + [f"note: {tally}" for tally in local.tallies if tally.absent]


class _Offline:
    """Stands in for the resolver. Every name exists, and has no records."""

    async def resolve(self, key: Key, checking_disabled: bool, deadline: float, subscribers: Subscribers) -> Result:
        return Result(dns.rcode.NOERROR)


async def explain_offline(request: ExplainRequest, config: Config) -> list[str]:
    """Explains a question from the files alone, without a server. Nothing is sent, and no middleware runs."""
    config = HostNetwork.read(config).applied_to(config)
    in_force = RulesInForce.at(store_file.read(config.state_dir), time.time())
    local = replace(build_local(config, ["localhost"]), in_force=in_force)
    identify = Roster.of(config, ()).locate
    core_config = CoreConfig(resolver=_Offline(), policies=local.groups.of, identify=identify, allow=config.allow)
    core = Core(asyncio.Queue(), Counter(), core_config, time.time)
    lines = await explain(request, core, config, local, resolves=False)
    if core.counters.resolutions:
        lines.append("note: no server is running, so nothing was resolved; CNAME targets and addresses are unchecked")
    return lines + ["note: no server is running, so no middleware was asked"] * bool(config.middleware)


def question_of(name: str, rdtype: str) -> Key:
    """Returns the question for a name and a type that a person typed. Raises UserError."""
    name = host_of(name)
    try:
        name, usual = ip_address(name).reverse_pointer, "PTR"
    except ValueError:
        usual = "SVCB" if name.lower().startswith("_dns.") else "A"
    try:
        return make_key(parse_name(name).to_digestable(), dns.rdatatype.from_text(rdtype or usual))
    except dns.rdatatype.UnknownRdatatype:
        raise UserError(f"{rdtype!r} is not a record type") from None
    except ValueError as error:
        raise UserError(str(error)) from None


def _stage(answer: Answer) -> str:
    is_forged = answer.entry.error and answer.entry.error.code == EDECode.FORGED_ANSWER
    stage = answer.verdict.stage
    return "rewritten by a blocklist" if stage == "blocklist" and is_forged else STAGES.get(stage, stage)


def _route(config: Config, key: Key, answer: Answer, resolves: bool) -> str:
    name = names.to_dnspython(holder(*split_key(key)[:2]))
    routes = {dns.name.root: "resolved by recursion from the root"}
    for forward in config.forward:
        routes[forward.zone] = f"forwarded to {', '.join(map(str, forward.upstreams))} (zone {forward.zone})"
    for stub in config.stub:
        routes[stub.zone] = f"asked of {', '.join(each.authority for each in stub.servers)} (stub zone {stub.zone})"
    route = routes[max((zone for zone in routes if name.is_subdomain(zone)), key=len)]
    if not resolves:
        return f"{route}, unless it is cached"
    earlier = {Kind.CACHED: ", and now answered from the cache", Kind.STALE: ", and now answered from an expired entry"}
    return route + earlier.get(answer.verdict.kind, "")


def _details(key: Key, answer: Answer, resolves: bool) -> Iterator[str]:
    entry, verdict, _ = answer
    if verdict.alias:
        yield f"  CNAME target: {names.to_text(verdict.alias)}"
    if verdict.source:
        yield f"  {'source' if verdict.stage else 'allowed by'}: {verdict.source}"
    if verdict.rule:
        yield f"  rule: {verdict.rule if verdict.rule.isprintable() else ascii(verdict.rule)}"
    if verdict.upstream:
        yield f"  upstream: {verdict.upstream}"
    if entry is DROP:
        yield "  answer: none over UDP, and REFUSED over other transports"
    elif entry is TRUNCATE:
        yield "  answer: over UDP, an order to ask again over TCP"
    elif resolves or verdict.stage not in ("", "discovery"):  # its records depend on the certificate
        result = unpack(key, entry, int(time.time()), signed=False)
        rcode = dns.rcode.Rcode.to_text(entry.rcode)
        if entry.rcode == dns.rcode.SERVFAIL and entry.error:
            rcode += f" ({entry.error.text})"
        for line in to_lines(result.answer) or [rcode if entry.rcode else "no records of this type"]:
            yield f"  answer: {line}"
