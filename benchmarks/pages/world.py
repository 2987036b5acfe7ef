"""A small signed Internet and the pages that a household loads from it, both made from a seed."""

import warnings
from copy import copy
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from itertools import count
from random import Random
from typing import Any, Literal, NamedTuple, cast, get_args

from dns.dnssectypes import Algorithm

with warnings.catch_warnings(action="ignore"):  # dnspython's signing names DSA, which cryptography deprecates
    from tests.support.hierarchy.zones import DAY, Zone

NETWORK = "198.18.0.0/16"
"""Set aside for benchmarks (RFC 2544)."""
UPSTREAM, UPSTREAM_ROUND_TRIP, UPSTREAM_IDLE = "198.18.255.1", 0.025, 1.0
"""The DoT resolver that is forwarded to: its address, its distance, and when it closes an idle connection."""
TLDS = ("com.", "net.", "org.", "io.", "de.", "nl.", "fr.", "se.")
TLD_WEIGHTS = (8, 2, 2, 1, 1, 1, 1, 1)

Level = Literal["root", "tld", "leaf", "old tld", "old leaf"]
"""Which zones a server has. The old ones are from before some domains moved, and before others were signed anew."""
Fault = Literal["", "silent", "lame", "failing", "empty", "no OPT", "addresses only"]
FAULTS: tuple[Fault, ...] = get_args(Fault)[1:]
"""`benchmarks.pages.faults` says what each does."""


@dataclass(frozen=True)
class Shape:
    """What the seed does not decide. Times are in seconds."""

    seconds: float = 120
    pages: int = 300
    speed: int = 10
    """TTLs are divided by this, so that a run stands for one that is so many times as long."""
    sites: int = 200
    zipf: float = 1.0
    third_parties: int = 40
    providers: int = 25
    content_networks: int = 5
    aliased: float = 0.4
    signed: float = 0.1
    round_trips: tuple[float, float] = (0.008, 0.2)
    loss: float = 0.01
    """The share of queries to a name server that get no reply."""
    regularity: float = 0.9
    """The chance that a visit needs any one of the site's other hosts."""
    pause: float = 0
    """Between the answer for the site and the questions for its other hosts."""
    broken: float = 0
    """The share of providers with one server that has one of the FAULTS.
    A third as many domains also name a second provider, which is wholly silent. A sixth as many move to another
    provider halfway through the run, and as many have stale glue. Half of the signed ones have a second provider, whose
    signatures have expired."""


SHAPES = {
    "standard": Shape(),
    "sparse": Shape(pages=80),
    "busy": Shape(pages=900),
    "flat": Shape(sites=500, zipf=0.6, third_parties=120, regularity=0.7),
    "signed": Shape(signed=0.6),
    "far": Shape(round_trips=(0.08, 0.35), loss=0.03),
    "broken": Shape(broken=0.3),
    "evening": Shape(seconds=4 * 3600, pages=600, speed=1, regularity=0.8, pause=0.1),
}


class NameServer(NamedTuple):
    level: Level
    round_trip: float
    fault: Fault = ""
    later: "NameServer | None" = None
    """What it becomes halfway through the run."""

    def at_hand(self) -> "NameServer":
        """Returns it as the upstream of forwarding sees it: with no distance, no fault and the present zones."""
        return NameServer(cast(Level, self.level.removeprefix("old ")), 0.0)


class Host(NamedTuple):
    """What a resolver must say of a name."""

    ipv4: str
    ipv6: str | None
    secure: bool


class Page(NamedTuple):
    start: float
    site: str
    others: tuple[str, ...]


class World:
    """`zones` are signed at the wall-clock time `now`, and the root comes first. `levels` has what servers serve."""

    def __init__(self, seed: int, shape: Shape, now: float) -> None:
        self.shape = shape
        self.servers: dict[str, NameServer] = {}
        self.hosts: dict[str, Host] = {}
        self._random = random = Random(seed)
        self._numbers = count(1)
        self._zones: dict[str, Any] = {}
        self._add_top()
        self._providers = [self._provider(number) for number in range(shape.providers)]
        self._moving: set[str] = set()
        if shape.broken:
            self._add_bad_providers()
        self._networks = [self._content_network(number) for number in range(shape.content_networks)]
        shared = [
            host
            for number in range(shape.third_parties)
            for host in self._domain(f"third{number}", random.sample(("cdn", "js", "ads"), random.randint(1, 2)))
        ]
        sites = [self._site(number, shared) for number in range(shape.sites)]
        starts = sorted(random.uniform(0, shape.seconds) for _ in range(shape.pages))
        visited = random.choices(sites, _zipf(len(sites), shape.zipf), k=shape.pages)
        self.pages = [
            Page(start, site, tuple(host for host in others if random.random() < shape.regularity))
            for start, (site, *others) in zip(starts, visited, strict=True)
        ]
        self.zones = list(self._zones.values())
        for zone in self.zones:
            zone.sign(now)
        self.levels: dict[Level, list[Any]] = {"root": [], "tld": [], "leaf": []}
        for zone in self.zones:
            self.levels[self.servers[next(iter(zone.servers.values()))].at_hand().level].append(zone)
        if shape.broken:
            self._add_past(now)

    @property
    def hints(self) -> str:
        return "".join(f". 86400 IN NS {host}\n{host} 86400 IN A {at}\n" for host, at in self.zones[0].servers.items())

    @property
    def anchor(self) -> str:
        return f". 86400 IN DS {self.zones[0].ds()}"

    def _add_top(self) -> None:
        roots = {f"{letter}.root-servers.net.": self._server("root") for letter in "abcd"}
        self._zone(".", roots, "nsec", 86400, algorithm=Algorithm.RSASHA256)
        for tld in TLDS:
            self._zone(tld, {f"{letter}.nic.{tld}": self._server("tld") for letter in "abc"}, "opt-out", 900)
        self._zone("root-servers.net.", roots, None, 86400)

    def _add_bad_providers(self) -> None:
        first = self.shape.providers
        self._dead, self._lagging, self._closing = (self._provider(first + at) for at in range(3))
        self._renumbered = self._provider(first + 3, "com.")
        for host in self._renumbered:
            stale = self._server("leaf")
            self.servers[stale] = self.servers[stale]._replace(fault="silent")
            self._zones["com."].add(f"{host} {self._ttl(86400)} A {stale}")
        for address in self._dead.values():
            self.servers[address] = self.servers[address]._replace(fault="silent")
        for address in self._lagging.values():
            self.servers[address] = self.servers[address]._replace(level="old leaf")
        for address in self._closing.values():
            server = self.servers[address]
            self.servers[address] = server._replace(level="old leaf", later=server._replace(fault="lame"))

    def _add_past(self, now: float) -> None:
        old = {origin: copy(zone) for origin, zone in self._zones.items()}
        for origin, zone in old.items():
            zone.rrsets = dict(zone.rrsets)
            if self._lagging.keys() <= zone.servers.keys():
                zone.sign(now, since=-9 * DAY, until=-2 * DAY)
            if origin in self._moving:
                for holder in (zone, old[origin.split(".", 1)[1]]):
                    holder.remove(origin, "NS")
                    holder.add("\n".join(f"{origin} {self._ttl(86400)} NS {host}" for host in self._closing))
        self.levels["old tld"] = [old[tld] for tld in TLDS]
        self.levels["old leaf"] = [old[str(zone.origin)] for zone in self.levels["leaf"]]
        for address, server in self.servers.items():
            if server.level == "tld":
                self.servers[address] = server._replace(level="old tld", later=server)

    def _provider(self, number: int, tld: str = "") -> dict[str, str]:
        """Returns the servers that it gives its customers. Their names are not those of its glue."""
        addresses = [self._server("leaf") for _ in range(self._random.choice((2, 2, 3, 4)))]
        if self._random.random() < self.shape.broken and number < self.shape.providers:
            faulty = self.servers[addresses[0]]
            self.servers[addresses[0]] = faulty._replace(fault=FAULTS[number % len(FAULTS)])
        origin = f"dns{number}.{tld or self._tld()}"
        zone = self._zone(origin, {f"ns{at}.{origin}": each for at, each in enumerate(addresses)}, None, 3600)
        offered = {f"{letter}.{origin}": each for letter, each in zip("abcd", addresses, strict=False)}
        zone.add("\n".join(f"{host} {self._ttl(86400)} A {address}" for host, address in offered.items()))
        return offered

    def _content_network(self, number: int) -> tuple[Any, Any, int]:
        """Returns the zone of its second aliases, that of its addresses, and the TTL of those."""
        ttl, zones = (60, 20, 60, 300, 60)[number % 5], []
        for origin in (f"cdn{number}.net.", f"edge{number}.{self._tld()}"):
            zones.append(self._zone(origin, {f"ns{at}.{origin}": self._server("leaf") for at in range(3)}, None, 180))
        return zones[0], zones[1], ttl

    def _site(self, number: int, shared: list[str]) -> list[str]:
        random = self._random
        own = self._domain(f"site{number}", ["www", *random.sample(("static", "img", "api"), random.randint(0, 2))])
        return [*own, *dict.fromkeys(random.choices(shared, _zipf(len(shared), 1), k=random.randint(2, 7)))]

    def _domain(self, label: str, hosts: list[str]) -> list[str]:
        random = self._random
        origin, signed = f"{label}.{self._tld()}", random.random() < self.shape.signed
        (servers,) = random.choices(self._providers, _zipf(len(self._providers), 0.7))
        if self.shape.broken:
            origin, servers = self._with_trouble(origin, servers, signed)
        denial = random.choice(("nsec", "nsec3")) if signed else None
        zone = self._zone(origin, servers, denial, random.choice((300, 900, 1800, 3600)))
        for host in hosts:
            self._host(zone, f"{host}.{origin}", signed)
        return [f"{host}.{origin}" for host in hosts]

    def _with_trouble(self, origin: str, servers: dict[str, str], signed: bool) -> tuple[str, dict[str, str]]:
        """Returns the name and the servers of a domain in a broken world. Glue comes only within a top-level domain."""
        lot = 6 * self._random.random() / self.shape.broken
        if signed and self._random.random() < 0.5:
            return origin, servers | self._lagging
        if lot < 2:
            return origin, servers | self._dead
        if lot < 3:
            return f"{origin.split('.')[0]}.com.", self._renumbered
        if lot < 4 and not signed:
            self._moving.add(origin)
        return origin, servers

    def _host(self, zone: Any, name: str, secure: bool) -> None:
        random, number = self._random, next(self._numbers)
        owner, ttl = name, random.choice((60, 300, 300, 300, 600, 3600, 3600))
        if random.random() < self.shape.aliased:
            middle, edge, short = random.choice(self._networks)
            alias, owner = f"c{number}.{middle.origin}", f"e{number}.{edge.origin}"
            zone.add(f"{name} {self._ttl(max(ttl, 300))} CNAME {alias}")
            middle.add(f"{alias} {self._ttl(300)} CNAME {owner}")
            zone, ttl, secure = edge, short, False
        ipv6 = str(IPv6Address("2a00:1::") + number) if random.random() < 0.5 else None
        host = self.hosts[name] = Host(str(IPv4Address("198.19.0.0") + number), ipv6, secure)
        zone.add(f"{owner} {self._ttl(ttl)} A {host.ipv4}")
        if ipv6:
            zone.add(f"{owner} {self._ttl(ttl)} AAAA {ipv6}")
        if random.random() < 0.2:
            zone.add(f"{owner} {self._ttl(ttl)} HTTPS 1 . alpn=h2")

    def _zone(self, origin: str, servers: dict[str, str], denial: str | None, negative: int, **options: Any) -> Any:
        zone = self._zones[origin] = Zone(origin, servers, denial=denial, **options)
        zone.remove(origin, "SOA")
        zone.add(f"@ {self._ttl(86400)} SOA {next(iter(servers))} hostmaster 1 3600 600 86400 {self._ttl(negative)}")
        if origin != ".":
            self._zones[origin.split(".", 1)[1] or "."].delegate(zone, ttl=self._ttl(86400))
        return zone

    def _server(self, level: Level) -> str:
        """Distances are spread evenly on a logarithmic scale: most servers are near, and some are very far."""
        address = str(IPv4Address("198.18.0.1") + len(self.servers) + 1)
        near, far = self.shape.round_trips
        self.servers[address] = NameServer(level, near * (far / near) ** self._random.random())
        return address

    def _tld(self) -> str:
        return self._random.choices(TLDS, TLD_WEIGHTS)[0]

    def _ttl(self, real: int) -> int:
        return real // self.shape.speed


def _zipf(ranks: int, exponent: float) -> list[float]:
    return [rank**-exponent for rank in range(1, ranks + 1)]
