"""Real programs from Debian, on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import dns.exception
import dns.message
import dns.query
import pytest

PATIENCE = 60
"""For anything that must happen. Only a failing test waits this long."""


def need(program, package):
    """The program's path. Where it is missing, the test skips."""
    path = shutil.which(program, path=os.environ.get("PATH", "") + ":/usr/sbin:/sbin")
    return path or pytest.skip(f"{program} is missing: install the Debian package {package}")


def wait_until(condition, what="the condition", patience=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


_claims = []


def free_port():
    """A port that is free for TCP and UDP, and that no other test process will pick while this one lives.

    It lies below the range from which the system picks the ports of outgoing connections.
    """
    for port in range(10000 + os.getpid() * 97 % 15000, 32000):
        try:
            with ExitStack() as stack:
                claim = stack.enter_context(socket.socket(socket.AF_UNIX))
                claim.bind(f"\0sheetbend-tests-{port}")
                for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                    stack.enter_context(socket.socket(socket.AF_INET, kind)).bind(("127.0.0.1", port))
                _claims.append(claim.dup())
                return port
        except OSError:
            continue
    raise AssertionError("no port is free")


@contextmanager
def running(command, log, **options):
    """The program, with its output in the file `log`. It is ended on leaving."""
    with log.open("ab") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def answers(port, name, host="127.0.0.1"):
    """Whether a server there replies over TCP."""
    try:
        return bool(dns.query.tcp(dns.message.make_query(name, "SOA"), host, timeout=2, port=port))
    except (OSError, EOFError, dns.exception.DNSException):
        return False


@contextmanager
def nsd(folder, zones):
    """NSD serving `zones` (from origin to zone file text). Yields its port."""
    port = free_port()
    config = [
        f'server: ip-address: 127.0.0.1@{port} username: "" chroot: "" database: "" zonesdir: "{folder}"',
        f'pidfile: "" zonelistfile: "{folder}/list" xfrdfile: "" xfrdir: "{folder}" rrl-ratelimit: 0',
        "remote-control: control-enable: no",
    ]
    for origin, text in zones.items():
        (folder / f"{origin}zone").write_text(text)
        config.append(f'zone: name: "{origin}" zonefile: "{origin}zone"')
    (folder / "nsd.conf").write_text("\n".join(config) + "\n")
    with running([need("nsd", "nsd"), "-d", "-c", folder / "nsd.conf"], folder / "nsd.log"):
        wait_until(lambda: answers(port, next(iter(zones))), "NSD to start")
        yield port
