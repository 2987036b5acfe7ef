"""Remembers which addresses have asked, so that a device shows up before anybody has named it."""

import asyncio
import time
from typing import TYPE_CHECKING, NamedTuple

from boundary.items import Client
from sheetbend.base.neighbours import neighbour_table, plain_address
from sheetbend.base.threads import in_thread
from sheetbend.control.runtime import Runtime
from sheetbend.node.devices import MOST_SIGHTINGS
from sheetbend.node.node import Node

if TYPE_CHECKING:
    from sheetbend.control.history.clients import ClientNames

COLLECT_SECONDS = 60
NAMING_SECONDS = 0.05
"""How long a view waits for the router's names. Later ones are in the next view."""


class Sighting(NamedTuple):
    """The last time at which an address asked."""

    address: str
    enrolled: str
    """The name of the client whose ID or certificate it showed, if any."""
    mac: str
    time: int


class SeenDevices:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._sightings: dict[tuple[str, str], Sighting] = {}
        """The latest sighting of each address and enrolled name, the oldest first."""
        self._names: tuple[object, ClientNames] | None = None
        self._naming: asyncio.Task[None] | None = None

    @property
    def shows_addresses(self) -> bool:
        return self._runtime.components.config.history.addresses == "full"

    async def run(self) -> None:
        """Collects the nodes' sightings regularly, because the kernel soon forgets a neighbour's MAC address."""
        while True:
            await asyncio.sleep(COLLECT_SECONDS)
            await self._collect()

    async def catch_up(self) -> None:
        await self._collect()
        if not self._naming or self._naming.done():
            self._naming = self._runtime.tasks.spawn(self._learn_names(), "naming devices")
        await asyncio.wait([self._naming], timeout=NAMING_SECONDS)

    def mac_of(self, address: str) -> str:
        sighting = self._sightings.get((plain_address(address), ""))
        return sighting.mac if sighting else ""

    def host_name(self, address: str) -> str | None:
        return self._clients().name_of(address) if self.shows_addresses else None

    def by_device(self) -> dict[tuple[str, str], list[Sighting]]:
        """Joins the sightings, newest first, under ("name", NAME), ("mac", MAC) or ("address", ADDRESS)."""
        roster, clients = self._runtime.components.specs.roster, self._clients()
        devices: dict[tuple[str, str], list[Sighting]] = {}
        for each in sorted(self._sightings.values(), key=lambda each: -each.time):
            name = each.enrolled if each.enrolled in roster.by_name else ""
            name = name or roster.locate(Client(each.address, "udp"), self.mac_of).name
            if (name or self.shows_addresses) and not clients.skips(each.address, name or None):
                key = ("name", name) if name else ("mac", each.mac) if each.mac else ("address", each.address)
                devices.setdefault(key, []).append(each)
        return devices

    async def _collect(self) -> None:
        reports = await self._runtime.nodes.call_quickly(Node.sightings)
        neighbours = await in_thread(neighbour_table) if any(reports) else {}
        for (address, enrolled), when in (each for report in reports for each in report.items()):
            old = self._sightings.pop((address, enrolled), None)
            mac = neighbours.get(address) or (old.mac if old else "")
            self._sightings[address, enrolled] = Sighting(address, enrolled, mac, min(when, int(time.time())))
        for key in list(self._sightings)[:-MOST_SIGHTINGS]:
            del self._sightings[key]

    def _clients(self) -> "ClientNames":
        from sheetbend.control.history.clients import ClientNames  # slow to import, and needed only for a view

        specs, own = self._runtime.components.specs, self._runtime.components.local.unfiltered.own
        inputs = specs.config.history, specs.config.forward, own
        if not self._names or self._names[0] != inputs:
            self._names = inputs, ClientNames(specs.config, own)
        return self._names[1]

    async def _learn_names(self) -> None:
        if self.shows_addresses:
            clients = self._clients()
            await in_thread(clients.read_leases)
            await clients.ask_router({address for address, _ in self._sightings})
