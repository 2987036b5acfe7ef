"""A network namespace with nothing but loopback, in which programs can use port 53 and reach nobody else."""

import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.programs import PATIENCE, need

# It lives in the namespace, and makes sockets there for us.
HOLDER = """
import socket
channel = socket.socket(fileno=0)
channel.send(b"ready")
while request := channel.recv(2):
    with socket.socket(socket.AF_INET, *request) as made:
        socket.send_fds(channel, [b"made"], [made.fileno()])
"""


class Namespace:
    def __init__(self, pid, channel):
        self._channel = channel
        self._enter = [need("nsenter", "util-linux"), f"--target={pid}", "--user", "--net", "--preserve-credentials"]

    def command(self, *words):
        return [*self._enter, *map(str, words)]

    def socket(self, kind, protocol=0):
        self._channel.send(bytes((kind, protocol)))
        return socket.socket(fileno=socket.recv_fds(self._channel, 16, 1)[1][0])


@contextmanager
def private_network(addresses):
    """Where the system allows no namespace, the test skips."""
    unshare, ip = need("unshare", "util-linux"), need("ip", "iproute2")
    with ExitStack() as stack:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [unshare, "--map-root-user", "--net", sys.executable, "-c", HOLDER]
            holder = stack.enter_context(subprocess.Popen(command, stdin=theirs))
        stack.enter_context(ours).settimeout(PATIENCE)  # Closing it ends the holder.
        if not ours.recv(16):
            pytest.skip("this system allows no user and network namespaces")
        namespace = Namespace(holder.pid, ours)
        script = "link set lo up\n" + "".join(f"address add {address} dev lo\n" for address in addresses)
        subprocess.run(namespace.command(ip, "-batch", "-"), input=script, text=True, check=True)
        yield namespace
