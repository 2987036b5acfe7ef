"""A machine with an interface, a route and a resolv.conf of its own, from which nothing else can be reached."""

import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress

import dns.message
import pytest

from tests.support.hierarchy.namespace import private_network
from tests.support.programs import PATIENCE, need
from tests.support.server import SHEETBEND
from tests.support.upstream import standard_reply


class Laptop:
    def __init__(self, folder, namespace, stack):
        self.namespace, self._stack = namespace, stack
        self.resolv_conf = folder / "resolv.conf"
        self.resolv_conf.write_text("")
        script = f'mount --bind {self.resolv_conf} /etc/resolv.conf && mount -t tmpfs none /run && exec "$@"'
        self.prefix = namespace.command(need("unshare", "util-linux"), "--mount", "sh", "-c", script, "sh")

    def ip(self, *lines):
        words = self.namespace.command(need("ip", "iproute2"), "-batch", "-")
        subprocess.run(words, input="\n".join([*lines, ""]), text=True, check=True)

    def run(self, *words):
        words = [*self.prefix, *map(str, words)]
        return subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE, check=False)

    def sheetbend(self, *words):
        return self.run(*SHEETBEND, *words)

    def dig(self, *words):
        return self.run(need("dig", "bind9-dnsutils"), "+tries=1", "+timeout=10", *words).stdout

    def resolver(self, address, reply=standard_reply):
        """Answers over UDP at port 53 of the address, which it adds. Returns the list of names that it is asked."""
        self.ip(f"address replace {address}/32 dev lo")
        sock, asked = self._stack.enter_context(self.namespace.socket(socket.SOCK_DGRAM)), []
        sock.bind((address, 53))

        def serve():
            with suppress(OSError):
                while (received := sock.recvfrom(4096))[0]:
                    query = dns.message.from_wire(received[0])
                    asked.append(str(query.question[0].name))
                    if answer := reply(query):
                        sock.sendto(answer.to_wire(), received[1])

        def stop():
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RD)  # which wakes the reader, although it reports an error
            thread.join()

        (thread := threading.Thread(target=serve, daemon=True)).start()
        self._stack.callback(stop)
        return asked


@contextmanager
def laptop_in(folder):
    with private_network([]) as namespace, ExitStack() as stack:
        laptop = Laptop(folder, namespace, stack)
        try:
            laptop.ip("link add wifi type veth peer name air", "link set wifi up", "link set air up")
        except subprocess.CalledProcessError:
            pytest.skip("this system has no veth interfaces")
        yield laptop
