"""A link with delay, loss and outages between real sockets, in a network namespace of its own.

Packets for an address in FAR leave through a tun device, and come back later with source and destination exchanged,
which leaves their checksums valid. So a client that connects to 192.0.2.7 reaches the server on 127.0.0.1, and the
server sees a client at 192.0.2.7. The kernel's own TCP does the retransmitting, as it would on a real link.
"""

import fcntl
import math
import os
import select
import socket
import struct
import subprocess
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

import pytest

from tests.support.programs import need

FAR = "192.0.2.0/24"
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


def in_own_namespace(*command):
    """The command line that runs `command` where it can make a Link. Where the system allows none, the test skips."""
    prefix = [need("unshare", "util-linux"), "--map-root-user", "--net"]
    trial = subprocess.run([*prefix, need("ip", "iproute2"), "tuntap", "add", "mode", "tun"], capture_output=True)
    if trial.returncode:
        pytest.skip("this system allows no network namespace with a tun device")
    return [*prefix, *map(str, command)]


def has_own_namespace():
    """Whether this process is in a new network namespace, where not even loopback is up."""
    links = subprocess.check_output([need("ip", "iproute2"), "-oneline", "link", "show", "up"], text=True)
    return not links


class Dropped(NamedTuple):
    at: float
    address: str
    to_server: bool
    client_port: int
    datagram: bytes | None
    """The payload, if it was UDP."""


class Link:
    """Use it in a `with`, in a new namespace. Packets to or from `server_ports` tell the two directions apart."""

    def __init__(self, delay, loss, seed=0):
        """`delay` is the seconds each way, and `loss` the share of packets that is dropped each way."""
        self.server_ports = set()
        self.counts = Counter()
        self.dropped = deque(maxlen=4096)
        """The latest."""
        self.stalls = deque(maxlen=100)
        """When the relay was over a tenth of a second late with a packet, and by how much."""
        self._delay, self._loss, self._random = delay, loss, Random(seed)
        self._dark_until = {}
        self._stopping = False
        self._thread = threading.Thread(target=self._relay, daemon=True)

    def darken(self, address, seconds):
        """Drops all packets on the way back to that address for so long. After that, it loses none."""
        self._dark_until[address] = time.monotonic() + seconds

    def __enter__(self):
        assert has_own_namespace(), "a link changes routes, so it needs a new network namespace"
        self._tun = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(self._tun, _TUNSETIFF, struct.pack("16sH22x", b"far", _TUN_WITHOUT_HEADER))
        Path("/proc/sys/net/ipv4/conf/far/route_localnet").write_text("1")
        script = f"link set lo up\nlink set far up txqueuelen 10000\nroute add {FAR} dev far src 127.0.0.1\n"
        subprocess.run([need("ip", "iproute2"), "-batch", "-"], input=script, text=True, check=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._thread.join()
        os.close(self._tun)

    def _relay(self):
        under_way = deque()
        while not self._stopping:
            due = under_way[0][0] if under_way else math.inf
            select.select([self._tun], [], [], max(0, min(0.1, due - time.monotonic())))
            with suppress(BlockingIOError):
                while packet := os.read(self._tun, 65536):
                    if self._passes(packet):
                        turned = packet[:12] + packet[16:20] + packet[12:16] + packet[20:]
                        under_way.append((time.monotonic() + self._delay, turned))
            if (late := time.monotonic() - due) > 0.1:
                self.stalls.append((due, late))
            while under_way and under_way[0][0] <= time.monotonic():
                os.write(self._tun, under_way.popleft()[1])

    def _passes(self, packet):
        if packet[0] != 0x45:  # only IPv4 is carried
            return False
        address, now = socket.inet_ntoa(packet[16:20]), time.monotonic()
        source, destination = struct.unpack_from("!HH", packet, 20)
        to_server, dark_until = destination in self.server_ports, self._dark_until.get(address)
        lost = not to_server and now < dark_until if dark_until else self._random.random() < self._loss
        self.counts["dropped" if lost else "carried"] += 1
        if lost:
            datagram = packet[28:] if packet[9] == socket.IPPROTO_UDP else None
            self.dropped.append(Dropped(now, address, to_server, source if to_server else destination, datagram))
        return not lost
