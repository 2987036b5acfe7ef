"""What the listeners assume of the system."""

import re
import socket
from pathlib import Path

import pytest

from transports.server import options

# POSIX's and RFC 3542's, which every build of Python names.
PORTABLE = {"AF_INET", "AF_INET6", "CMSG_SPACE", "IPPROTO_IP", "IPPROTO_IPV6", "IPPROTO_TCP", "IPV6_RECVPKTINFO"}
PORTABLE |= {"SOL_SOCKET", "SO_RCVBUF", "SO_SNDBUF", "TCP_NODELAY"}


def test_the_listeners_take_only_portable_constants_from_python():
    source = "".join(path.read_text() for path in Path(options.__file__).parent.rglob("*.py"))
    assert set(re.findall(r"\bsocket\.([A-Z][A-Z_0-9]+)\b", source)) <= PORTABLE


@pytest.mark.parametrize("name", ["IP_PKTINFO", "TCP_NOTSENT_LOWAT"])
def test_our_numbers_are_the_systems(name):
    if not hasattr(socket, name):
        pytest.skip(f"this Python does not name {name}")
    assert getattr(options, name) == getattr(socket, name)
