"""The programs that are compared, and how each is started on its core."""

import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import configs
from benchmarks.signed import SignedUpstream
from benchmarks.tools import output_of
from sheetbend.bench.plan import Destination
from sheetbend.bench.questions import LOOPBACK, cached_names
from sheetbend.bench.server import PROGRAM, RunningServer, free_endpoints, running_server
from transports.endpoint import Endpoint

WITHOUT_QUIC = ("udp", "tls", "https")


class Program(NamedTuple):
    name: str
    title: str
    command: tuple[str, ...]
    options: tuple[str, ...] = ("serve", "--config")
    """The configuration file's path follows them."""
    config: Callable[[configs.Setup], str] = configs.sheetbend
    schemes: tuple[str, ...] = (*WITHOUT_QUIC, "quic", "h3")
    package: str = ""
    """A peer's package in Debian. It is empty for a build of sheetbend."""
    current: tuple[int, ...] = ()
    """The oldest version of a peer whose figures may be published."""
    validates: bool = True
    version: str = ""


def _peer(name: str, title: str, options: str, package: str, current: tuple[int, ...]) -> Program:
    return Program(name, title, (name,), tuple(options.split()), getattr(configs, name), WITHOUT_QUIC, package, current)


SHEETBEND = Program("sheetbend", "sheetbend", PROGRAM)
PLAIN = Program("plain", "sheetbend, plain Python", ("env", "SHEETBEND_PLAIN=1", *PROGRAM))
PEERS = {
    "unbound": _peer("unbound", "Unbound", "-d -c", "unbound", (1, 26)),
    "kresd": _peer("kresd", "Knot Resolver", "-n -c", "knot-resolver6", (6, 5)),
    "dnsdist": _peer("dnsdist", "dnsdist", "--supervised --disable-syslog -C", "dnsdist", (2, 1))._replace(
        validates=False
    ),
}


async def version_of(*command: str) -> str:
    found = re.search(r"(?<![\d.])\d+\.\d+\.\d+(?![\d.])", await output_of(*command))
    return found[0] if found else "unknown"


async def as_installed(program: Program) -> Program:
    """Returns the program with the version that is first on PATH, and with the transports of that version."""
    if not program.package:
        version = (await output_of(*program.command, "--version")).removeprefix("sheetbend")
        return program._replace(version=" ".join(version.split()))
    program = program._replace(version=await version_of(program.name, "-V"))
    has_doq = program.name == "kresd" and not outdated(program)
    return program._replace(schemes=(*program.schemes, "quic")) if has_doq else program


def outdated(program: Program) -> bool:
    return tuple(map(int, re.findall(r"\d+", program.version))) < program.current


def installed(name: str) -> bool:
    """Tells whether a program is on PATH, to the end of which it adds the folder of Debian's servers."""
    if "/usr/sbin" not in os.get_exec_path():
        os.environ["PATH"] += os.pathsep + "/usr/sbin"
    return bool(shutil.which(name))


@dataclass
class Contender:
    """A running server."""

    program: Program
    endpoints: dict[str, Endpoint]
    process: RunningServer
    upstream: SignedUpstream
    folder: Path
    last_pass: float = 0
    """When it last finished going through the shuffled names."""
    warmed: set[object] = field(default_factory=set)
    """Stands for the sets of questions that its cache holds."""

    @property
    def name(self) -> str:
        return self.program.name

    def target(self, scheme: str) -> Destination:
        return Destination(self.endpoints[scheme], LOOPBACK, insecure=True, timeout=3)


@dataclass(frozen=True)
class Setting:
    """What all the measurements of one run share."""

    upstream: SignedUpstream
    server_cores: Sequence[int]
    programs: Sequence[Program] = (SHEETBEND,)
    rounds: int = 1
    seconds: float = 1
    root: configs.Root | None = None

    @asynccontextmanager
    async def start(
        self,
        program: Program,
        recursive: bool = False,
        tables: str = "",
        folder: Path | None = None,
        **changes: int,
    ) -> AsyncIterator[Contender]:
        """Runs a server that forwards to the upstream or, with `recursive`, resolves from the root.

        `tables` is added to its configuration, and `changes` are fields of `Setup`. A `folder` keeps its state.
        """
        endpoints = free_endpoints(program.schemes)
        if "udp" in endpoints:
            endpoints["tcp"] = replace(endpoints["udp"], scheme="tcp")
        probe = endpoints.get("tcp") or endpoints["tls"]
        source = (recursive and self.root) or configs.Forward(self.upstream.port, self.upstream.anchor)
        with nullcontext(str(folder)) if folder else tempfile.TemporaryDirectory(prefix="compare-") as path:
            ports = {scheme: where.port for scheme, where in endpoints.items()}
            setup = configs.Setup(Path(path), ports, source, **changes)
            configs.write_certificate(setup.folder)
            configs.write_source(setup.folder, source)
            (setup.folder / "config").write_text(program.config(setup) + tables)
            pin = ("taskset", "--cpu-list", ",".join(map(str, self.server_cores)))
            command = [*pin, *program.command, *program.options, str(setup.folder / "config")]
            async with running_server(command, setup.folder, probe, *cached_names(1)) as process:
                yield Contender(program, endpoints, process, self.upstream, setup.folder)
