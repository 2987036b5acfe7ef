"""The promise on links that are dark, slow or lossy. `test_links.py` runs each case in a network namespace."""

import json
import re
import signal
import subprocess
import sys
import time
from base64 import urlsafe_b64encode
from collections import Counter
from pathlib import Path

import dns.rrset

from tests.contract.endings import HTTP2, QUIC, SESSIONS, STREAMS
from tests.support.clients import SCHEMES
from tests.support.link import FAR, Link, has_own_namespace
from tests.support.programs import PATIENCE, need, wait_until
from tests.support.queries import ask_new, assert_answered, assert_serves, new_name, query
from tests.support.rig import Rig
from tests.support.upstream import address_of, standard_reply

PHONE = "192.0.2.7"
MANY = [f"198.51.100.{number}" for number in range(50)]
DARK = 2
"""Seconds. It is longer than the wait for a reply to our goodbye."""


def rig_behind(link, folder, **tables):
    rig = Rig(folder, top=f'allow = ["127.0.0.0/8", "{FAR}"]', **tables)
    link.server_ports |= set(rig.server.ports.values())
    return rig


def in_the_dark(rig, link, hosts, seconds=DARK):
    """Returns a connection and its three names for each (kind, address). The answers are sent, and are dropped."""
    connections = [rig.connect(kind, host=host) for kind, host in hosts]
    for connection in connections:
        assert_serves(connection)
    rig.until(lambda: not rig.counters().pending)
    rig.zero()
    rig.upstream.hold(probes=False)
    flights = [(connection, ask_new(connection, 3)) for connection in connections]
    rig.until(lambda: all(rig.upstream.asked[name] for _, asked in flights for name in asked.values()))
    for _, host in hosts:
        link.darken(host, seconds)
    rig.upstream.release()
    rig.until(lambda: not rig.counters().resolutions_pending)
    return flights


def speak_again_and_read(rig, link, hosts, flights):
    """The link stays dark past the goodbye. Then each client sends one more frame, which must draw no reset."""
    rig.pass_time(DARK)
    for (kind, _), (connection, asked) in zip(hosts, flights, strict=True):
        assert not asked.keys() & connection.answers.keys()
        if kind in HTTP2:
            connection.ping()
        elif kind in STREAMS:
            connection.ask_partly(query("late.example.com."))
        connection.flush()
    rig.pass_time(0.1)
    for _, host in hosts:
        link.darken(host, 0)
    rig.until(lambda: all(asked.keys() <= each.answers.keys() or each.closed for each, asked in flights))
    for connection, asked in flights:
        assert_answered(connection, asked)


def dark_at_shutdown(folder):
    hosts = [(kind, PHONE) for kind in SESSIONS]
    with Link(0.005, 0) as link, rig_behind(link, folder) as rig:
        flights = in_the_dark(rig, link, hosts, PATIENCE)
        assert (rig.counters().answered, rig.counters().pending) == (0, 3 * len(hosts))
        rig.server.process.send_signal(signal.SIGTERM)
        speak_again_and_read(rig, link, hosts, flights)
        rig.until(lambda: rig.server.process.poll() is not None)
        assert f"{4 * len(hosts)} accepted, {4 * len(hosts)} answered, 0 undeliverable" in rig.server.log


def dark_at_eviction_and_goaway(folder):
    evicted = [(kind, f"192.0.2.{10 + number}") for number, kind in enumerate(SESSIONS)]
    hosts = [*evicted, ("h2", PHONE)]
    with Link(0.005, 0) as link, rig_behind(link, folder, limits={"sessions": len(hosts)}) as rig:
        flights = in_the_dark(rig, link, hosts, PATIENCE)
        flights[-1][0].goaway()
        for number in range(len(hosts)):
            rig.connect("tcp", host=f"192.0.2.{100 + number}")
        rig.until(lambda: rig.counters().endings["evicted"] >= len(evicted))
        assert rig.counters().answered == 0
        speak_again_and_read(rig, link, hosts, flights)
        rig.until(lambda: not rig.counters().pending)
        assert (rig.counters().answered, rig.counters().undeliverable) == (3 * len(hosts), {})


def dark_for_good(folder):
    """What is never acknowledged is never counted as answered, however the session ends."""
    staying = [(kind, PHONE) for kind in SESSIONS]
    resetting = [(kind, PHONE) for kind in STREAMS]
    with Link(0.005, 0) as link, rig_behind(link, folder, history={"keep": 3600}) as rig:
        flights = in_the_dark(rig, link, resetting + staying, PATIENCE)
        for connection, _ in flights[: len(resetting)]:
            connection.reset()
        rig.until(lambda: rig.counters().undeliverable == {"reset": 3 * len(resetting)})

        rig.configure(session={"write_timeout": 0.5}, local={"nsid": "impatient"})
        rig.server.process.send_signal(signal.SIGHUP)
        rig.until(lambda: rig.nsid() == "impatient")
        for (kind, _), (connection, _) in zip(staying, flights[len(resetting) :], strict=True):
            if kind in STREAMS:
                connection.fin()
        rig.until(lambda: not rig.counters().sessions_open)
        lost = {"reset": 3 * len(resetting), "unread": 3 * len(STREAMS), "vanished": 3 * len(QUIC)}
        assert rig.counters().undeliverable == lost

        names = {name.rstrip(".") for _, asked in flights for name in asked.values()}
        wait_until(lambda: names <= history(rig).keys(), "the history")
        outcomes = Counter(outcome for name, outcome in history(rig).items() if name in names)
        assert outcomes == {(False, reason): count for reason, count in lost.items()}


def history(rig):
    """Returns, by name, whether the answer was delivered and how its session ended."""
    rows = json.loads(rig.server.command("history", "--json").stdout)
    return {row["name"].rstrip("."): (row["delivered"], row["ending"]) for row in rows}


def nghttp_at_64_kbit(folder):
    """The answers take over three seconds to cross the link, and count only as they arrive."""
    assert has_own_namespace()
    subprocess.run([need("ip", "iproute2"), "link", "set", "lo", "up", "mtu", "1500"], check=True)
    names = [new_name() for _ in range(28)]

    def padded_reply(question):
        reply = standard_reply(question)
        reply.answer[0].update(dns.rrset.from_text_list(question.question[0].name, 300, "IN", "A", MANY))
        return reply

    with Rig(folder) as rig:
        rig.upstream.reply = padded_reply
        for name in names:
            rig.server.ask(name, scheme="tcp")
        rig.until(rig.at_rest)
        rig.zero()
        shaping = "qdisc add dev lo root tbf rate 64kbit burst 1600 limit 100000"
        subprocess.run([need("tc", "iproute2"), *shaping.split()], check=True)
        encoded = (urlsafe_b64encode(query(name)).decode().rstrip("=") for name in names)
        urls = [f"{rig.server.url('https')}/dns-query?dns={each}" for each in encoded]
        command = [need("nghttp", "nghttp2-client"), "--null-out", "--stat", *urls]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as nghttp:
            rig.until(lambda: rig.counters().accepted == len(names))
            assert rig.counters().answered < len(names)
            rig.server.process.send_signal(signal.SIGTERM)
            report = nghttp.communicate(timeout=PATIENCE)[0]
        assert len(re.findall(r" 200 .* /dns-query", report)) == len(names), report
        assert rig.server.process.wait(PATIENCE) == 0
        assert f"{2 * len(names)} answered, 0 undeliverable" in rig.server.log


def dig_and_kdig_through_reload_and_drain(folder):
    """A round trip takes 100 ms, and 2% of the packets are lost each way."""
    ways = [
        (program, *way) for program in ("dig", "kdig") for way in (("tcp", "+tcp"), ("dot", "+tls"), ("h2", "+https"))
    ]

    def launch(rig, program, kind, flag):
        name, port = new_name(), str(rig.server.ports[SCHEMES[kind]])
        command = [program, f"@{PHONE}", "-p", port, "+short", "+timeout=30", "+retry=0", flag, name]
        return name, subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def start(rig):
        """Returns the running programs by the name that each asks, once the upstream holds every one."""
        rig.upstream.hold(probes=False)
        programs = dict(launch(rig, *way) for way in 2 * ways)
        for _ in range(2):
            # kdig 3.2 does not repair every loss before its query has arrived over QUIC, so then another takes over.
            for _ in range(20):
                (name, program), patience = launch(rig, "kdig", "doq", "+quic"), time.monotonic() + 2
                rig.until(lambda: rig.upstream.asked[name] or time.monotonic() > patience)  # noqa: B023
                if rig.upstream.asked[name]:
                    break
                program.kill()
                program.communicate()
            programs[name] = program
        rig.until(lambda: all(rig.upstream.asked[name] for name in programs))
        return programs

    def finish(rig, programs):
        rig.upstream.release()
        printed = {name: program.communicate(timeout=PATIENCE)[0].strip() for name, program in programs.items()}
        assert printed == {name: address_of(name) for name in programs}

    with Link(0.05, 0.02) as link, rig_behind(link, folder) as rig:
        programs = start(rig)
        rig.configure(local={"nsid": "reloaded"})
        rig.server.process.send_signal(signal.SIGHUP)
        rig.until(lambda: rig.nsid() == "reloaded")
        finish(rig, programs)

        programs = start(rig)
        rig.server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "stopping" in rig.server.log, "the drain to begin")
        finish(rig, programs)
        assert rig.server.process.wait(PATIENCE) == 0
        assert link.counts["dropped"]


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
