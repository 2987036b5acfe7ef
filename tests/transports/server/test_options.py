"""What the listeners assume of the system."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import need
from transports.server import options

# POSIX's and RFC 3542's, which every build of Python names.
PORTABLE = {"AF_INET", "AF_INET6", "CMSG_SPACE", "IPPROTO_IP", "IPPROTO_IPV6", "IPPROTO_TCP", "IPV6_RECVPKTINFO"}
PORTABLE |= {"SHUT_WR", "SOL_SOCKET", "SO_ERROR", "SO_RCVBUF", "SO_SNDBUF", "TCP_NODELAY"}
LINUX_ONLY = ("SO_ATTACH_REUSEPORT_CBPF", "SO_DETACH_REUSEPORT_BPF", "TCP_DEFER_ACCEPT")


def test_the_listeners_take_only_portable_constants_from_python():
    source = "".join(path.read_text() for path in Path(options.__file__).parent.rglob("*.py"))
    assert set(re.findall(r"\bsocket\.([A-Z][A-Z_0-9]+)\b", source)) <= PORTABLE


@pytest.mark.parametrize("name", ["IP_PKTINFO", "TCP_NOTSENT_LOWAT", *(LINUX_ONLY if sys.platform == "linux" else ())])
def test_our_numbers_are_the_systems(name):
    headers = "".join(f"#include <{header}.h>\n" for header in ("sys/socket", "netinet/in", "netinet/tcp"))
    source = f'{headers}_Static_assert({name} == {getattr(options, name)}, "differs");'
    command = [need("cc", "gcc"), "-fsyntax-only", "-x", "c", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
