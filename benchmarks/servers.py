"""The programs that are put under load, and the one way in which each is started."""

import asyncio
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import configs
from benchmarks.configs import Setup
from benchmarks.signed import SignedUpstream
from benchmarks.tools import output_of
from sheetbend.bench.plan import Destination
from sheetbend.bench.questions import LOOPBACK, cached_names
from sheetbend.bench.server import PROGRAM, RunningServer, free_endpoints, running_server
from transports.endpoint import Endpoint

WITHOUT_QUIC = ("udp", "tls", "https")
UNSHARE = ("unshare", "--map-root-user", "--net")
"""The words that give the command after them a network namespace of its own."""


class Program(NamedTuple):
    name: str
    title: str
    command: tuple[str, ...]
    options: str = "serve --config {file}"
    config: Callable[[Setup], str] = configs.sheetbend
    schemes: tuple[str, ...] = (*WITHOUT_QUIC, "quic", "h3")
    package: str = ""
    """A peer's package in Debian. It is empty for a build of sheetbend."""
    current: tuple[int, ...] = ()
    """The oldest version of a peer whose figures may be published."""
    validates: bool = True
    version: str = ""
    file_name: str = "config"


def _peer(name: str, title: str, options: str, package: str, current: tuple[int, ...]) -> Program:
    return Program(name, title, (name,), options, getattr(configs, name), WITHOUT_QUIC, package, current)


SHEETBEND = Program("sheetbend", "sheetbend", PROGRAM)
PLAIN = Program("plain", "sheetbend, plain Python", ("env", "SHEETBEND_PLAIN=1", *PROGRAM))
_DNSDIST = _peer("dnsdist", "dnsdist", "--supervised --disable-syslog -C {file}", "dnsdist", (2, 1))
_PDNS = _peer("pdns_recursor", "PowerDNS Recursor", "--config-dir={folder}", "pdns-recursor", ())
PEERS = {
    "unbound": _peer("unbound", "Unbound", "-d -c {file}", "unbound", (1, 26)),
    "kresd": _peer("kresd", "Knot Resolver", "-n -c {file}", "knot-resolver6", (6, 5)),
    "dnsdist": _DNSDIST._replace(validates=False),
}
"""The peers in the comparison of CPU."""
PDNS_RECURSOR = _PDNS._replace(schemes=("udp",), file_name="recursor.yml")
NSD = _peer("nsd", "NSD", "-d -c {file}", "nsd", ())


async def version_of(*command: str) -> str:
    found = re.search(r"(?<![\d.])\d+\.\d+\.\d+(?![\d.])", await output_of(*command))
    return found[0] if found else "unknown"


async def as_installed(program: Program) -> Program:
    """Returns the program with the version that is first on PATH, and with the transports of that version."""
    if not program.package:
        version = (await output_of(*program.command, "--version")).removeprefix("sheetbend")
        return program._replace(version=" ".join(version.split()))
    program = program._replace(
        version=await version_of(program.name, "--version" if program is PDNS_RECURSOR else "-V")
    )
    has_doq = program.name == "kresd" and not outdated(program)
    return program._replace(schemes=(*program.schemes, "quic")) if has_doq else program


def outdated(program: Program) -> bool:
    return tuple(map(int, re.findall(r"\d+", program.version))) < program.current


def installed(name: str) -> bool:
    """Tells whether a program is on PATH, to the end of which it adds the folder of Debian's servers."""
    if "/usr/sbin" not in os.get_exec_path():
        os.environ["PATH"] += os.pathsep + "/usr/sbin"
    return bool(shutil.which(name))


def listeners(schemes: Iterable[str], host: str = LOOPBACK) -> dict[str, Endpoint]:
    """Returns a listener on a free port for each scheme, and one for TCP on the port of UDP."""
    found = {scheme: replace(listener, host=host) for scheme, listener in free_endpoints(schemes).items()}
    return found | plain_listeners(host, found["udp"].port) if "udp" in found else found


def plain_listeners(host: str, port: int) -> dict[str, Endpoint]:
    return {scheme: Endpoint(scheme, host, port) for scheme in ("udp", "tcp")}


def pinned_to(cores: Iterable[int]) -> list[str]:
    """Returns the words that keep the command after them on these cores."""
    return ["taskset", "--cpu-list", ",".join(map(str, cores))]


@asynccontextmanager
async def serving(
    program: Program, setup: Setup, prefix: Sequence[str] = (), name: str = "localhost."
) -> AsyncIterator[RunningServer]:
    """Runs the program, after the words of `prefix`, and enters once it answers for `name`.

    Every resolver knows `localhost` itself, so asking for that leaves its cache cold, and sends nothing.
    """
    folder, file = setup.folder, setup.folder / program.file_name
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "cert.pem").exists():
        configs.write_certificate(folder)
    file.write_text(program.config(setup) + setup.more)
    command = [*prefix, *program.command, *(word.format(file=file, folder=folder) for word in program.options.split())]
    async with running_server(command, folder, setup.listen.get("tcp") or setup.listen["tls"], name) as server:
        yield server


@contextmanager
def started(program: Program, setup: Setup, prefix: Sequence[str] = ()) -> Iterator[RunningServer]:
    """Does what `serving` does, for a caller that has no event loop."""
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            yield runner.run(stack.enter_async_context(serving(program, setup, prefix)))
        finally:
            runner.run(stack.aclose())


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
    root: Path | None = None
    """The folder that has the root.hints and anchors.zone of a hierarchy."""

    @asynccontextmanager
    async def start(
        self,
        program: Program,
        recursive: bool = False,
        tables: str = "",
        folder: Path | None = None,
        idle_timeout: int | None = None,
        sessions: int = 1000,
    ) -> AsyncIterator[Contender]:
        """Runs a server that forwards to the upstream or, with `recursive`, resolves from the root.

        `tables` is added to its configuration. A `folder` keeps its state.
        """
        with nullcontext(str(folder)) if folder else tempfile.TemporaryDirectory(prefix="compare-") as path:
            setup = Setup(Path(path), listeners(program.schemes), cache_all=True, more=tables)
            if recursive and self.root:
                setup = setup._replace(hints=self.root / "root.hints", anchors=self.root / "anchors.zone")
            else:
                (anchors := setup.folder / "anchors.zone").write_text(f"{self.upstream.anchor}\n")
                setup = setup._replace(upstreams=[self.upstream.endpoint], anchors=anchors)
            setup = setup._replace(idle_timeout=idle_timeout, sessions=sessions)
            async with serving(program, setup, pinned_to(self.server_cores), *cached_names(1)) as process:
                yield Contender(program, dict(setup.listen), process, self.upstream, setup.folder)
