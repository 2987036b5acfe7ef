"""A node on in-memory sockets, and the configurations that a schedule gives it."""

import atexit
import shutil
import tempfile
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import dns.name

from sheetbend.config.document import Document
from sheetbend.config.load import parse
from sheetbend.node.host import Host
from sheetbend.node.node import Node, Outputs
from sheetbend.node.running import RunningConfig
from sheetbend.node.wiring.components import build_components
from sheetbend.node.wiring.middleware import Layers
from sheetbend.node.wiring.specs import read_specs
from sheetbend.policy.local import build_local
from tests.simulation.credentials import server_tls
from tests.simulation.model import GROUP_HOST, SOME_ZONES, listed
from tests.simulation.name_servers import internet
from tests.simulation.schedule import LISTS, Limits, Policy
from tests.simulation.sockets import Datagrams, Listening
from tests.simulation.upstreams import forwarders

ADDRESS = "198.51.100.53"
_BASE = {"allow": ["192.0.2.0/24"]}


class Deployment(NamedTuple):
    """All that a configuration is made from."""

    schemes: tuple[str, ...]
    recursion: bool
    limits: Limits
    policy: Policy
    streams: bool = False
    """The first forwarder is asked over TCP, as the second always is."""
    listeners: int = 0
    """Their generation. Each has other ports."""
    upstreams: int = 0
    """Their generation. Each has other addresses."""


class SimulatedServer(Node):
    """Starts, reloads and stops with the product's own code. Like a worker, it is handed what it would open."""

    def __init__(self, deployment, environment, observe, broken):
        self.deployment = deployment
        self.sockets = {}
        """By scheme."""
        self._environment, self._observe, self._broken = environment, observe, broken

    async def start(self):
        local = _first_local(self.deployment._replace(limits=Limits()))
        with patch("sheetbend.node.wiring.components.build_local", lambda *_: local):
            components = build_components(_specs(self.deployment), None, self._environment)
        outputs = Outputs(lambda _: None, self._broken)
        super().__init__(RunningConfig(components, server_tls()), Layers(), Host(), outputs)
        await super().start(self._bind(components.config, new=True))

    async def stop(self):
        await self.drain()
        await self.finished()

    async def change_to(self, deployment):
        components = build_components(_specs(deployment), self.running.components)
        new = deployment.listeners != self.deployment.listeners
        self.deployment = deployment
        await self.apply(components, self._bind(components.config, new))

    async def empty_cache(self):
        await self.flush(dns.name.root, int(self._environment.clock()))

    def _configure(self):
        super()._configure()
        self.core.observer = lambda *seen: self._observe(seen[2].client, seen[3], seen[4], seen[-1])

    def _bind(self, config, new):
        """The server closes those that it has already, as a worker does with its duplicates."""
        sockets = {each: (Datagrams if each.over_udp else Listening)((ADDRESS, each.port)) for each in config.listen}
        if new:
            self.sockets = {endpoint.scheme: sock for endpoint, sock in sockets.items()}
        return sockets


@lru_cache(maxsize=4096)
def limits_of(deployment):
    """Returns those that a schedule can set, with the defaults filled in and times in seconds."""
    config = _specs(deployment).config
    settings = vars(config.limits) | {"cache_size": config.cache.size, "idle_timeout": config.session.idle_timeout}
    return {name: settings[name] for name in Limits.model_fields if name in settings}


@lru_cache(maxsize=4096)
def _specs(deployment):
    """Checking a whole configuration costs more than most runs, so it is put together from parts checked before."""
    schemes, recursion, limits, policy, streams, listeners, upstreams = deployment
    parts = _listeners(schemes, listeners) | _limits(limits) | _policy(policy)
    return read_specs(_routes(recursion, streams, upstreams).model_copy(update=parts), ["localhost"])


def _checked(**document):
    """Returns the values of these keys, as a configuration holds them."""
    config = parse(Document(None, _BASE | document))
    return {key: getattr(config, key) for key in document}


@cache
def _listeners(schemes, generation):
    return _checked(listen=[f"{scheme}://{ADDRESS}:{1000 + 10 * generation + at}" for at, scheme in enumerate(schemes)])


@cache
def _limits(limits):
    limits = limits.model_dump(exclude_none=True)
    session = {"idle_timeout": limits.pop("idle_timeout", 30_000) / 1000}
    size = {"size": limits.pop("cache_size")} if "cache_size" in limits else {}
    return _checked(session=session, cache={"save_interval": 0} | size, limits=limits)


@lru_cache(maxsize=16384)
def _policy(policy):
    local = {"special_use": False} | _lists(policy.lists)  # building their zones would cost more than the run
    if policy.group:
        group = {"name": "kids", "networks": [f"192.0.2.{1 + GROUP_HOST}"], "inherit": policy.inherit}
        local["groups"] = [group | _lists(policy.group)]
    layer = {"call": "tests.simulation.middleware:act"} | ({"zones": SOME_ZONES} if policy.middleware == "some" else {})
    return _checked(local=local, middleware=[layer] * bool(policy.middleware))


@cache
def _routes(recursion, streams, generation):
    document = _BASE | {"state_dir": str(_folder())}
    if recursion:
        hints, anchors = _root_files()
        document["recursion"] = {"root_hints": hints, "cache_bytes": 2**24 + generation}  # a new size rebuilds it
        document["dnssec"] = {"trust_anchors": anchors}
    else:
        first, second = forwarders(generation)
        upstreams = [f"{'tcp' if streams else 'udp'}://{first}", f"tcp://{second}"]
        document |= {"forward": [{"zone": ".", "upstreams": upstreams}], "dnssec": {"validate": False}}
    return parse(Document(None, document))


@lru_cache(maxsize=1024)
def _first_local(deployment):
    """The lists and own names with which a run starts. Runs can share them, since queries only read them."""
    return build_local(_specs(deployment).config, ["localhost"])


def _lists(lists):
    return {f"{action}lists": [str(_folder() / f"{action}-{kind}.txt") for kind in kinds] for action, kinds in lists}


@cache
def _folder():
    """This process's state directory, with the lists in it."""
    folder = Path(tempfile.mkdtemp(prefix="sheetbend-simulation-"))
    atexit.register(shutil.rmtree, folder)
    for action in ("block", "allow"):
        for kind in LISTS:
            (folder / f"{action}-{kind}.txt").write_text("".join(f"{name[:-1]}\n" for name in listed(kind)))
    return folder


@cache
def _root_files():
    root, hints, anchors = internet().zones["."], _folder() / "root.hints", _folder() / "anchors.zone"
    hints.write_text("".join(f". NS {host}\n{host} A {address}\n" for host, address in root.servers.items()))
    anchors.write_text(f". DS {root.ds()}\n")
    return str(hints), str(anchors)
