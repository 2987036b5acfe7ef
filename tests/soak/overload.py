"""Overload scenarios: one flood against the real program for a few seconds, and what must hold meanwhile."""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.configs import Setup, write_certificate
from benchmarks.servers import PEERS, SHEETBEND, UNSHARE, installed, listeners, pinned_to, started
from resolver.settings import CoreLimits
from sheetbend.control.control_socket import call
from tests.soak import bystander, floods
from tests.soak.bystander import CACHED, new_query
from tests.soak.upstream import FORK, UNANSWERABLE, FastUpstream
from tests.support.programs import wait_until
from tests.support.rig import Counters

CORES = sorted(os.sched_getaffinity(0))
BYSTANDER = "127.0.0.2"
OURS, UNBOUND = SHEETBEND._replace(schemes=("udp", "tls", "https", "quic")), PEERS["unbound"]
NAMESPACE = "SOAK_NAMESPACE"
"""Set in the environment of a run that has a network of its own."""


class Figure(NamedTuple):
    title: str
    value: float
    under: float | None = None
    least: float | None = None

    @property
    def holds(self):
        return (self.under is None or self.value < self.under) and (self.least is None or self.value >= self.least)

    @property
    def rule(self):
        if self.under is not None:
            return "none" if self.under == 1 else f"under {self.under:,}"
        return "" if self.least is None else f"at least {self.least:,}"


class Scene:
    """A server with one name in its cache, and its upstream."""

    def __init__(self, program, setup, tree, upstream):
        self.listen, self.tree, self.upstream, self.ours = setup.listen, tree, upstream, program is OURS
        self._folder, self._processes = setup.folder, tree.members()
        self.descriptors = self.load = 0
        """The most that any of its processes has had, and the part of a core that they used in the last flood."""
        self.sent = FORK.RawValue("q")
        self.flooding = bool

    @contextmanager
    def flood(self, generator, scheme, seconds, **options):
        """Runs it in another process. The block lasts while `flooding()`, and then `sent` is set."""

        def run():
            self.sent.value = generator((self.listen[scheme].host, self.listen[scheme].port), seconds, **options)

        def watch():
            while self.flooding():
                self.descriptors = max(self.descriptors, *(process.num_fds() for process in self._processes))
                time.sleep(0.1)

        self.sent.value, began, used = -1, time.monotonic(), self.tree.cpu()
        (process := FORK.Process(target=run, daemon=True)).start()
        self.flooding = lambda: self.sent.value < 0 and process.is_alive()
        with ThreadPoolExecutor() as threads:
            watching = threads.submit(watch)
            yield threads
            watching.result()
        self.load = (self.tree.cpu() - used) / (time.monotonic() - began)
        process.join()
        assert self.sent.value >= 0, "the flood broke off"

    def repeat(self, ask):
        samples = []
        while self.flooding():
            samples.append(ask())
            time.sleep(0.05)
        return samples

    def command(self, name):
        return call(self._folder / "config", name)

    def ask_over_udp(self, source=BYSTANDER):
        """Returns the bystander's samples of the cached name and of new ones, once the flood is over."""
        return bystander.ask_steadily(self.listen["udp"], source, self.flooding)

    def offered(self, seconds, rate):
        return Figure("offered, a second", self.sent.value / seconds, least=int(rate * 0.9))

    def account(self, *complaints):
        yield Figure("CPU, % of a core", 100 * self.load)
        if self.ours:
            pattern = "|".join(("Traceback", "Too many open files", *complaints))
            found = re.findall(f"(?m)^.*(?:{pattern}).*$", (self._folder / "server.log").read_text())
            print(*found[:3], sep="\n", end="\n" * bool(found))
            yield Figure("complaints in the log", len(found), under=1)
            yield Figure("workers replaced", not set(self._processes) <= set(self.tree.members()), under=1)
            for limit, count in sorted(Counters.of(self.command("stats")).limits.items()):
                yield Figure(f"limit {limit}", count)


@contextmanager
def staged(program, upstreams=("udp",), descriptors=None, host="127.0.0.1", **limits):
    """Starts the program on a core of its own. It has its defaults, but for these limits and what a flood needs."""
    with tempfile.TemporaryDirectory() as path:
        write_certificate(folder := Path(path))
        with FastUpstream(folder) as upstream:
            setup = Setup(folder, listeners(program.schemes, host))
            if upstreams[0] != "stub":
                servers = list(map(upstream.endpoint, upstreams))
                setup = setup._replace(upstreams=servers, ca_file=folder / "cert.pem" if servers[0].encrypted else None)
            if program is OURS:
                setup = setup._replace(more=_our_settings(limits, None if setup.upstreams else upstream))
            else:  # by default it takes 10 sessions, and needs more than 256 descriptors
                setup = setup._replace(**{"more": "server: outgoing-range: 100"} if descriptors else {"sessions": 600})
            prefix = pinned_to(CORES[-1:]) + (["prlimit", f"--nofile={descriptors}"] if descriptors else [])
            with started(program, setup, prefix) as server:
                assert bystander.ask_in_new_session(setup.listen["udp"], host, CACHED).took < math.inf
                yield Scene(program, setup, server.tree, upstream)


def _our_settings(limits, stub):
    """No client is exempt from the limits. With `stub`, that upstream is the name server of the floods' zone."""
    keys = {f"limits.{key}": value for key, value in ({"exempt": []} | limits).items()}
    keys["allow"] = ["127.0.0.0/8", "::1", "2001:db8::/32"]
    text = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    if stub:
        text += f'[[stub]]\nzone = "example.com"\nservers = ["{stub.endpoint("udp").authority}"]\ndnssec = false\n'
    return text


def timing(what, samples, under, share=0.99):
    times = sorted(sample.took for sample in samples if sample.took < math.inf) or [math.inf]
    yield Figure(f"{what}: lost or failed", sum(sample.took == math.inf for sample in samples), under=1)
    at = times[math.ceil(share * len(times)) - 1]
    yield Figure(f"{what}: {'worst' if share == 1 else 'p99'}, ms", 1000 * at, under=under)


def silent(program, seconds, upstream="udp", over="udp", rate=4000, sources=50):
    """The upstream is silent under a flood of new names. Then it recovers, and the flood goes on for 3 s."""

    def recover():
        time.sleep(seconds)
        scene.upstream.silent.value = False
        return time.monotonic()

    with staged(program, [upstream]) as scene:
        scene.upstream.silent.value = True
        options = {"rate": rate, "sources": floods.addresses(sources), "over": over}
        with scene.flood(partial(floods.new_names, **options), over, seconds + 3) as threads:
            recovery = threads.submit(recover)
            hits, misses = scene.ask_over_udp()
        recovered = recovery.result()
        abnormal = [each.sent - recovered for each in misses if each.took > 0.25]
        yield scene.offered(seconds + 3, rate if over == "udp" else 0)  # a full session holds its client back
        yield from timing("cached", hits, 50)
        yield Figure("descriptors", scene.descriptors, under=5000)
        yield Figure("misses normal after, s", max(0, *abnormal, 0), under=2)
        yield from scene.account()


def saturated(program, seconds, factor=5, over="udp", sources=100, sockets=1, **limits):
    """The upstream is healthy, and new names come at a multiple of the server's best rate."""
    with staged(program, **limits) as scene:
        replies, options = scene.upstream.replies, {"sources": floods.addresses(sources) * sockets, "over": over}

        def rate_of_replies():
            """But for the flood's first half second, in which its sessions open."""
            wait_until(lambda before=replies.value: replies.value > before + 200, "the flood to begin")
            time.sleep(0.5)
            first = last = time.monotonic(), replies.value
            while scene.flooding():
                last = time.monotonic(), replies.value
                time.sleep(0.05)
            return (last[1] - first[1]) / (last[0] - first[0])

        # The best rate is that of clients which keep the server busy, and are never refused.
        window = {"held_back": lambda sent: sent - replies.value > (256 if over == "udp" else 1024), "rate": 10**6}
        with scene.flood(partial(floods.new_names, **options, **window), over, 2.5):
            best = rate_of_replies()
        with scene.flood(partial(floods.new_names, **options), over, seconds, rate=factor * best) as threads:
            rate = threads.submit(rate_of_replies)
            hits, misses = scene.ask_over_udp()
        yield Figure("best rate of resolutions", best)
        yield scene.offered(seconds, factor * best if over == "udp" else 0)
        yield Figure("resolutions, % of the best rate", 100 * rate.result() / best, least=70)
        yield from timing("cached", hits, 50)
        yield from timing("misses", misses, None)
        yield Figure("descriptors", scene.descriptors, under=5000)
        yield from scene.account("is down")


def burst(program, seconds, size=500):
    """A client asks for a few hundred new names at once, which is no overload."""
    with staged(program) as scene:
        for number, (kind, scheme) in enumerate({"udp": "udp", "dot": "tls", "h2": "https"}.items()):
            began = time.monotonic()
            samples = bystander.ask_at_once(scene.listen[scheme], f"127.0.0.{2 + number}", size, seconds)
            good = sum(sample.took < math.inf for sample in samples)
            yield Figure(f"{kind}: lost or failed", size - good, under=1)
            yield Figure(f"{kind}: all, ms", 1000 * (time.monotonic() - began))
        yield from scene.account()


def unanswerable(program, seconds, upstream, rate=900, sources=1):
    """A client within its limits asks for names that the upstream never answers."""
    with staged(program, [upstream]) as scene:
        options = {"rate": rate, "sources": floods.addresses(sources), "prefix": UNANSWERABLE}
        with scene.flood(floods.new_names, "udp", seconds + 2, **options):  # until the first have run out of time
            _, misses = scene.ask_over_udp()
        yield scene.offered(seconds + 2, rate)
        yield from timing("misses", misses, 50)
        yield from scene.account("is down")


def few_descriptors(program, seconds, upstreams=("udp",), rate=900, sources=1):
    """The same over UDP, with 256 descriptors. Others open sessions, and the server is reloaded."""

    def reload():
        time.sleep(seconds / 2)
        scene.command("reload")

    with staged(program, upstreams, descriptors=256) as scene:
        options = {"rate": rate, "sources": floods.addresses(sources), "prefix": UNANSWERABLE}
        with scene.flood(floods.new_names, "udp", seconds + 2, **options) as threads:
            reloaded = threads.submit(reload if scene.ours else bool)
            misses = threads.submit(scene.ask_over_udp)
            sessions = scene.repeat(lambda: bystander.ask_in_new_session(scene.listen["tls"], "127.0.0.3", new_query()))
        yield scene.offered(seconds + 2, rate)
        yield from timing("misses", misses.result()[1], None)
        yield from timing("new DoT sessions", sessions, None)
        yield Figure("descriptors", scene.descriptors, under=256)
        if scene.ours:
            yield Figure("failed reloads", reloaded.exception() is not None, under=1)
        yield from scene.account("is down")


def one_network(program, seconds, lan=False):
    """The same from 200 addresses of one IPv6 /64: a stranger's, or that of one of the server's interfaces."""
    network, limits = "2001:db8:0:1::/64" if lan else "2001:db8:0:2::/64", CoreLimits(resolutions=8192)
    allowance = int(limits.resolutions * limits.client_share)  # the flood is too short to fill the default's
    with staged(program, host="::1", resolutions=limits.resolutions) as scene:
        options = {"rate": 900, "sources": floods.addresses(200, network), "prefix": UNANSWERABLE}
        with scene.flood(floods.new_names, "udp", seconds, **options) as threads:
            pending = threads.submit(scene.repeat, lambda: scene.command("stats")["resolutions_pending"])
            _, misses = scene.ask_over_udp("2001:db8:0:3::1")
        yield scene.offered(seconds, 900)
        bound = {"least" if lan else "under": allowance + 10}  # the bystander has a few as well
        yield Figure("most resolutions in flight", max(pending.result()), **bound)
        yield from timing("misses", misses, 50)
        yield from scene.account("is down")


def hellos(program, seconds, rate=2000, sources=1, descriptors=None):
    """TLS handshakes are begun and never finished."""
    with staged(program, descriptors=descriptors) as scene:
        with scene.flood(floods.client_hellos, "tls", seconds, rate=rate, sources=floods.addresses(sources)):
            sessions = scene.repeat(lambda: bystander.ask_in_new_session(scene.listen["tls"], BYSTANDER, CACHED))
        yield scene.offered(seconds, rate)
        yield from timing("new DoT sessions", sessions, 200, share=1)
        yield from scene.account()


def initials(program, seconds, rate=10_000, sources=1, **options):
    """QUIC handshakes are begun and never finished."""
    with staged(program) as scene, ThreadPoolExecutor() as threads:
        opened, over = threading.Event(), threading.Event()

        def going_on():
            opened.set()
            return not over.is_set()

        asking = threads.submit(bystander.ask_steadily, scene.listen["quic"], BYSTANDER, going_on, 0.05, new_every=0)
        try:
            assert opened.wait(60), asking.exception(0)
            options |= {"rate": rate, "sources": floods.addresses(sources)}
            with scene.flood(floods.quic_initials, "quic", seconds, **options):
                pass
        finally:
            over.set()
        samples, _ = asking.result()
        yield scene.offered(seconds, rate)
        yield from timing("open DoQ session", samples, 100, share=1)
        yield from scene.account()


BOTH, ALONE = (OURS, UNBOUND), (OURS,)
SCENARIOS = {
    "silent": (silent, BOTH, {}),
    "silent-tcp": (silent, BOTH, {"upstream": "tcp"}),
    "silent-dot": (silent, BOTH, {"upstream": "tls"}),
    "silent-zone": (silent, ALONE, {"upstream": "stub"}),
    "silent-over-dot": (silent, BOTH, {"over": "tls"}),
    "silent-over-doh": (silent, BOTH, {"over": "https"}),
    "silent-large": (silent, BOTH, {"rate": 20_000, "sources": 500}),
    "saturated": (saturated, BOTH, {}),
    "saturated-twice": (saturated, ALONE, {"factor": 2}),
    "saturated-by-one": (saturated, ALONE, {"sources": 1, "queries_per_second": 0}),
    "saturated-by-many": (saturated, ALONE, {"sources": 900}),
    "saturated-by-ports": (saturated, ALONE, {"sources": 10, "sockets": 1500, "queries_per_second": 0}),
    "saturated-over-dot": (saturated, ALONE, {"over": "tls", "sources": 50}),
    "saturated-over-doh": (saturated, ALONE, {"over": "https", "sources": 50}),
    "burst": (burst, ALONE, {}),
    "unanswerable-tcp": (unanswerable, BOTH, {"upstream": "tcp"}),
    "unanswerable-dot": (unanswerable, BOTH, {"upstream": "tls"}),
    "unanswerable-doh": (unanswerable, ALONE, {"upstream": "https"}),
    "unanswerable-zone": (unanswerable, ALONE, {"upstream": "stub"}),
    "unanswerable-by-many": (unanswerable, BOTH, {"upstream": "tls", "rate": 4000, "sources": 50}),
    "descriptors": (few_descriptors, BOTH, {}),
    "descriptors-by-many": (few_descriptors, ALONE, {"rate": 4000, "sources": 20}),
    "descriptors-two-upstreams": (few_descriptors, ALONE, {"upstreams": ("udp", "spare"), "sources": 5}),
    "ipv6": (one_network, ALONE, {}),
    "ipv6-lan": (one_network, ALONE, {"lan": True}),
    "hellos": (hellos, BOTH, {}),
    "hellos-by-many": (hellos, BOTH, {"sources": 50}),
    "hellos-descriptors": (hellos, ALONE, {"descriptors": 256}),
    "initials": (initials, ALONE, {}),
    "initials-by-many": (initials, ALONE, {"sources": 250}),
    "initials-repeated": (initials, ALONE, {"different": 50}),
    "initials-proven": (initials, ALONE, {"rate": 2000, "proves": True}),
}


def report(names, seconds, alone):
    """Runs the scenarios, and prints their figures. Returns whether sheetbend held in all. Unbound is not judged."""
    failed = [name for name in names if not _run(name, seconds, alone or not installed(UNBOUND.name))]
    if NAMESPACE not in os.environ:
        print(f"FAILED: {', '.join(failed)}." if failed else "Passed.")
    return not failed


def _run(name, seconds, alone):
    scenario, programs, options = SCENARIOS[name]
    if scenario is one_network and NAMESPACE not in os.environ:
        return _run_in_namespace(name, seconds)
    os.sched_setaffinity(0, CORES[:-1] or CORES)
    programs = ALONE if alone else programs
    ours, *others = [{each.title: each for each in scenario(program, seconds, **options)} for program in programs]
    os.sched_setaffinity(0, CORES)
    print(f"{name:40}{'must be':>16}", *(f"{program.title:>10}" for program in programs))
    for title, figure in ours.items():
        values = [_number(each[title].value) if title in each else "" for each in (ours, *others)]
        print(f"  {title:38}{figure.rule:>16}", *(f"{each:>10}" for each in values), "" if figure.holds else "FAILED")
    sys.stdout.flush()
    return all(figure.holds for figure in ours.values())


def _number(value):
    return f"{value:,.1f}" if isinstance(value, float) and value < 100 else f"{value:,.0f}"


def _run_in_namespace(name, seconds):
    """There every address of 2001:db8::/32 is local, and one /64 is that of an interface."""
    script = """
        ip link set lo up && ip -6 route add local 2001:db8::/32 dev lo &&
        echo 1 >/proc/sys/net/ipv6/ip_nonlocal_bind &&
        ip link add lan type veth peer name far && ip address add 2001:db8:0:1::ffff/64 dev lan nodad && exec "$@"
    """
    command = [*UNSHARE, "sh", "-c", script, "sh"]
    command += [sys.executable, "-m", "tests.soak", name, f"--seconds={seconds}"]
    environment = os.environ | {NAMESPACE: "1", "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    return not subprocess.run(command, env=environment, check=False).returncode
