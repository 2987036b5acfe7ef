"""A small signed Internet and the pages that a household loads from it, both made from a seed."""

import warnings
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from itertools import count
from random import Random
from typing import Any, Literal, NamedTuple, get_args

from dns.dnssectypes import Algorithm

with warnings.catch_warnings(action="ignore"):  # dnspython's signing names DSA, which cryptography deprecates
    from tests.support.hierarchy.zones import Zone

NETWORK = "198.18.0.0/16"
"""Set aside for benchmarks (RFC 2544)."""
UPSTREAM, UPSTREAM_ROUND_TRIP, UPSTREAM_IDLE = "198.18.255.1", 0.025, 1.0
"""The DoT resolver that is forwarded to: its address, its distance, and when it closes an idle connection."""
TLDS = ("com.", "net.", "org.", "io.", "de.", "nl.", "fr.", "se.")
TLD_WEIGHTS = (8, 2, 2, 1, 1, 1, 1, 1)

Level = Literal["root", "tld", "leaf"]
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
    A third as many domains also name a second provider, which is wholly silent."""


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
    """`zones` are signed at the wall-clock time `now`. The root comes first."""

    def __init__(self, seed: int, shape: Shape, now: float) -> None:
        self.shape = shape
        self.servers: dict[str, NameServer] = {}
        self.hosts: dict[str, Host] = {}
        self._random = random = Random(seed)
        self._numbers = count(1)
        self._zones: dict[str, Any] = {}
        self._add_top()
        self._providers = [self._provider(number) for number in range(shape.providers)]
        self._dead_provider = self._provider(shape.providers, dead=True) if shape.broken else {}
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

    def _provider(self, number: int, dead: bool = False) -> dict[str, str]:
        """Returns the servers that it gives its customers. Their names are not those of its glue."""
        addresses = [self._server("leaf") for _ in range(self._random.choice((2, 2, 3, 4)))]
        if self._random.random() < self.shape.broken:
            faulty = self.servers[addresses[0]]
            self.servers[addresses[0]] = faulty._replace(fault=FAULTS[number % len(FAULTS)])
        for address in addresses if dead else ():
            self.servers[address] = self.servers[address]._replace(fault="silent")
        origin = f"dns{number}.{self._tld()}"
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
        if self.shape.broken and random.random() < self.shape.broken / 3:
            servers = servers | self._dead_provider
        denial = random.choice(("nsec", "nsec3")) if signed else None
        zone = self._zone(origin, servers, denial, random.choice((300, 900, 1800, 3600)))
        for host in hosts:
            self._host(zone, f"{host}.{origin}", signed)
        return [f"{host}.{origin}" for host in hosts]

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


def level_of(zone: Any, servers: dict[str, NameServer]) -> Level:
    return servers[next(iter(zone.servers.values()))].level


def _zipf(ranks: int, exponent: float) -> list[float]:
    return [rank**-exponent for rank in range(1, ranks + 1)]
