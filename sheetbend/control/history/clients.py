"""Who a client is: its name, and how much of that the history may keep."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache, partial
from ipaddress import ip_address, ip_network
from pathlib import Path

import dns.asyncquery
import dns.exception
import dns.message
import dns.name
import dns.reversename
from dns.rdatatype import RdataType

from boundary.networks import is_private, parse_network, within
from resolver.cache.packing import unpack
from resolver.stages.own.zones import OwnNames
from resolver.wire import names
from resolver.wire.records import make_key
from sheetbend.config.schema import Config
from sheetbend.control.health.judgement import Problem
from sheetbend.observe.records import Context
from sheetbend.policy.formats.leases import read_leases
from transports.endpoint import Endpoint

ROUTER_SECONDS = 1
REMEMBER_SECONDS, RETRY_SECONDS = 600, 30
"""How long the router's answer is remembered, and how long its silence."""
LOOKUPS = 64
"""The most clients that the router is asked about at a time. Others have no name until the next write."""
REMEMBERED_CLIENTS = 16384
SHORT_BITS = {4: 24, 6: 48}
KEA_SUFFIXES = (".2", ".1")
"""Kea's clean-up moves the older leases into files with these endings."""


class ClientNames:
    """Names the clients in the history, and hides their addresses, as one configuration says."""

    def __init__(self, config: Config, own: OwnNames) -> None:
        self._settings, self._forward = config.history, config.forward
        skipped = [each.strip().lower().removesuffix(".") for each in config.history.skip]
        self._skipped_names, self._skipped_networks = set(skipped), list(filter(None, map(parse_network, skipped)))
        self._own_name = lru_cache(REMEMBERED_CLIENTS)(partial(_own_name, own))
        self._stamps: object = None
        self._leases: dict[str, str] = {}
        self.problem: Problem | None = None
        self._routed: dict[str, tuple[float, str]] = {}
        """When to ask the router again, and the name that it gave."""
        self._known: dict[tuple[str, str | None], tuple[str | None, str | None] | None] = {}

    def present(self, context: Context) -> Context | None:
        """Returns the context as it is to be stored, or None for a client that `history.skip` leaves out."""
        who = context.client or "", context.client_name
        if who not in self._known:
            if len(self._known) >= REMEMBERED_CLIENTS:
                self._known.clear()
            self._known[who] = self._identify(*who)
        known = self._known[who]
        return known and Context._make(known + context[2:])

    async def ask_router(self, addresses: Collection[str]) -> None:
        """Learns the names of new clients before their rows are written, so that `skip` holds from the first."""
        now = time.monotonic()
        if len(self._routed) >= REMEMBERED_CLIENTS:
            self._routed.clear()
        due = [address for address in addresses if self._routed.get(address, (0, ""))[0] <= now]
        await asyncio.gather(*map(self._ask, due[:LOOKUPS]))

    def read_leases(self) -> None:
        """Reads the lease files again, if one has changed. Blocks."""
        files = []
        try:
            for path in self._settings.leases:
                files += [older for suffix in KEA_SUFFIXES if (older := Path(f"{path}{suffix}")).is_file()] + [path]
            stamps = [(stat.st_mtime_ns, stat.st_size) for stat in map(Path.stat, files)]
            if stamps != self._stamps:
                texts = [file.read_text("utf-8-sig", "replace") for file in files]
                self._leases, self._stamps = read_leases(texts), stamps
                self._known.clear()
            self.problem = None
        except OSError as error:
            text = f"The lease file {error.filename} cannot be read ({error.strerror}); check history.leases."
            self.problem = Problem("lease files", text)

    def name_of(self, address: str) -> str | None:
        """Returns the name that own records, the leases or the router have for an address."""
        return next(iter(self._names_of(address)), None)

    def skips(self, address: str, given: str | None) -> bool:
        """Whether `history.skip` has the address, or any of its names."""
        names = (name.lower() for name in (given, *self._names_of(address)) if name) if self._skipped_names else ()
        by_name = any(not self._skipped_names.isdisjoint((name, name.partition(".")[0])) for name in names)
        return by_name or within(address, self._skipped_networks)

    def _names_of(self, address: str) -> list[str]:
        found = self._own_name(address), self._leases.get(address), self._routed.get(address, (0, ""))[1]
        return [name for name in found if name]

    def _identify(self, address: str, given: str | None) -> tuple[str | None, str | None] | None:
        if self.skips(address, given):
            return None
        if self._settings.addresses == "full":
            return address, given or self.name_of(address)
        # A name that was found from the address would give the address away.
        short = ip_network((address.partition("%")[0], SHORT_BITS[ip_address(address).version]), strict=False)
        return str(short.network_address) if self._settings.addresses == "short" else None, given

    def _router_of(self, address: str) -> Endpoint | None:
        """Returns the server to ask for a client's name, if any.

        That is `router`, but only for a private address, or else the plain upstream of a forwarded reverse zone.
        """
        if self._settings.router and is_private(address):
            return self._settings.router
        zones = [each for each in self._forward if len(each.zone) > 3 and _reverse(address).is_subdomain(each.zone)]
        servers = max(zones, key=lambda each: len(each.zone)).upstreams if zones else ()
        return next((server for server in servers if server.scheme == "udp" and server.numeric), None)

    async def _ask(self, address: str) -> None:
        name = before = self._routed.get(address, (0, ""))[1]
        lasts = REMEMBER_SECONDS
        if router := self._router_of(address):
            lasts, query = RETRY_SECONDS, dns.message.make_query(_reverse(address), RdataType.PTR)
            with suppress(OSError, dns.exception.DNSException):
                reply = await dns.asyncquery.udp(query, router.host, ROUTER_SECONDS, router.port)
                targets = [each.target for rrset in reply.answer if rrset.rdtype == RdataType.PTR for each in rrset]
                name, lasts = targets[0].to_text(omit_final_dot=True) if targets else "", REMEMBER_SECONDS
        self._routed[address] = time.monotonic() + lasts, name
        if name != before:
            self._known.clear()


def _reverse(address: str) -> dns.name.Name:
    return dns.reversename.from_address(address.partition("%")[0])


def _own_name(own: OwnNames, address: str) -> str | None:
    """Returns the name that the hosts files, zones and records have for an address."""
    reverse = _reverse(address).to_digestable()
    answer = own.answer(names.lineage(reverse), RdataType.PTR)
    if answer and answer.verdict.stage != "special_use":
        for rrset in unpack(make_key(reverse, RdataType.PTR), answer.entry, 0).answer:
            if rrset.rdtype == RdataType.PTR:
                return names.to_text(rrset.rdatas[0]).removesuffix(".")
    return None
