"""A node's knowledge of the devices that ask: their MAC addresses, and which addresses have asked lately."""

import asyncio
import logging
import socket
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from boundary.items import Batch, Client, Query, ReturnAddress
from boundary.networks import within
from boundary.waiting import Alarm
from sheetbend.base import neighbours
from sheetbend.base.neighbours import plain_address
from sheetbend.policy.clients import Roster

log = logging.getLogger(__name__)

MOST_SIGHTINGS = 2048
MOST_SOUGHT = 128
"""The most addresses that are looked up at once. The kernel's own table has room for 1,024."""
MOST_HELD = 64
"""The most queries that wait for one address to be looked up."""
SEEK_SECONDS = 3.5
"""How long a query waits for its client's MAC address. The kernel gives up after 3 s."""
ABSENT_SECONDS = 1
WITHOUT_HANDSHAKE = ("udp", "quic", "h3")
"""A query over these can arrive before we have sent its client anything, and so before we know its MAC address."""

Sightings = dict[tuple[str, str], int]
"""When an address asked, by that address and the name of the client whose ID or certificate it showed."""


class DeviceWatch:
    def __init__(self, requeue: Callable[[Batch], None], forget: Callable[[], None], acted: Counter[str]) -> None:
        """`requeue` gives queries back to the core, and `forget` makes that identify its clients anew."""
        self._requeue, self._forget, self._acted = requeue, forget, acted
        self._sightings: Sightings = {}
        self._events: socket.socket | None = None
        self._closed = False
        self._macs: dict[str, str] = {}
        self._sought: dict[str, tuple[Alarm, list[Batch]]] = {}
        self._absent: dict[str, float] = {}
        """Until when an address is not looked up again."""

    def configure(self, roster: Roster) -> None:
        """Takes the configured clients. It follows the kernel's neighbour table only while one of them has a `mac`."""
        self._roster = roster
        if not roster.by_mac:
            self._unsubscribe()
        elif not self._events and not self._closed:
            try:
                self._events = neighbours.subscribe()
            except OSError as error:
                log.warning("no client can be known by its MAC address: %s", error.strerror)
                return
            self._macs = neighbours.neighbour_table()
            asyncio.get_running_loop().add_reader(self._events, self._read_news)

    def close(self) -> None:
        """Lets all waiting queries go on."""
        self._closed = True
        self._unsubscribe()

    def mac_of(self, address: str) -> str:
        return self._macs.get(plain_address(address), "")

    def take_sightings(self) -> Sightings:
        """Returns the addresses that have asked since the last call."""
        sightings, self._sightings = self._sightings, {}
        if sightings:
            self._forget()  # so that their next queries come by `defer` again
        return sightings

    def defer(self, session: ReturnAddress, query: Query) -> bool:
        """Notes a client that is new to the core. Returns True if its query is held until its MAC address is found."""
        client, roster = query[2], self._roster
        enrolled, address = roster.identify(client).name, plain_address(client.address)
        if client.group or not (enrolled or within(address, roster.allow)):  # only our own lookups come with a group
            return False
        self._sightings[address, enrolled] = int(time.time())
        if len(self._sightings) > MOST_SIGHTINGS:
            del self._sightings[next(iter(self._sightings))]
        if enrolled or not self._events:
            return False
        self._read_news()
        return address not in self._macs and self._hold(address, client, (session, [query]))

    def _hold(self, address: str, client: Client, batch: Batch) -> bool:
        now = asyncio.get_running_loop().time()
        if client.transport not in WITHOUT_HANDSHAKE or now < self._absent.get(address, 0):
            return False
        if address not in self._sought:
            if len(self._sought) >= MOST_SOUGHT:
                self._acted["neighbour_lookups"] += 1
                return False
            if not neighbours.solicit(address):
                return False
            self._sought[address] = Alarm(now + SEEK_SECONDS, partial(self._release, address)), []
        if len(held := self._sought[address][1]) >= MOST_HELD:
            self._acted["neighbour_lookups"] += 1
            return False
        held.append(batch)
        return True

    def _read_news(self) -> None:
        assert self._events
        try:
            for address, mac, failed in neighbours.read_news(self._events):
                if self._macs.pop(address, "") != mac:
                    self._forget()
                if mac:
                    self._macs[address] = mac
                if mac or failed:
                    self._release(address)
        except OSError:  # the kernel had more to tell than the socket holds
            with suppress(OSError):
                deque(neighbours.read_news(self._events), 0)  # what is left is older than the table
            self._macs = neighbours.neighbour_table()
            self._forget()
            for address in self._sought.keys() & self._macs:
                self._release(address)

    def _release(self, address: str) -> None:
        if address not in self._sought:
            return
        alarm, held = self._sought.pop(address)
        alarm.disarm()
        if address not in self._macs:
            now = asyncio.get_running_loop().time()
            self._absent = {each: until for each, until in self._absent.items() if now < until}
            self._absent[address] = now + ABSENT_SECONDS
        for batch in held:
            self._requeue(batch)

    def _unsubscribe(self) -> None:
        if self._events:
            asyncio.get_running_loop().remove_reader(self._events)
            self._events.close()
            self._events = None
        for address in list(self._sought):
            self._release(address)
