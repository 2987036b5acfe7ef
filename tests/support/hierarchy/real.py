"""Zones served by real NSD in a private network, with sheetbend and Unbound as resolvers, both asked over DoT."""

import signal
import socket
import ssl
from contextlib import ExitStack, contextmanager
from itertools import count

import dns.exception
import dns.message
import dns.query
import psutil

from benchmarks.configs import write_certificate
from tests.support.hierarchy.namespace import private_network
from tests.support.programs import PATIENCE, need, running, wait_until
from tests.support.server import SHEETBEND


@contextmanager
def served(folder, zones):
    with ExitStack() as stack:
        addresses = {address for zone in zones for address in zone.servers.values()}
        yield Hierarchy(folder, zones, addresses, stack.enter_context(private_network(addresses)), stack)


class Hierarchy:
    def __init__(self, folder, zones, addresses, network, stack):
        self.folder, self.network = folder, network
        self.zones = {str(zone.origin): zone for zone in zones}
        self._ports = count(8000)
        root = self.zones["."]
        (folder / "root.hints").write_text("".join(f". 9 NS {h}\n{h} 9 A {a}\n" for h, a in root.servers.items()))
        (folder / "anchors.zone").write_text(f". 9 IN DS {root.ds()}\n")
        write_certificate(folder)
        for zone in zones:
            (folder / f"{zone.origin}zone").write_text(zone.to_text())
        self._servers = {address: stack.enter_context(self._nsd(address)) for address in addresses}
        for zone in zones:
            self._wait_for(zone)

    def publish(self, zone):
        """Has its servers load a changed zone, whose serial must be new."""
        (self.folder / f"{zone.origin}zone").write_text(zone.to_text())
        for address in zone.servers.values():
            self._servers[address].send_signal(signal.SIGHUP)
        self._wait_for(zone)

    @contextmanager
    def suspended(self, address):
        """The server at that address replies only once the block is left."""
        server = psutil.Process(self._servers[address].pid)
        with ExitStack() as stack:
            for process in (server, *server.children(recursive=True)):
                process.suspend()
                stack.callback(process.resume)
                wait_until(lambda process=process: process.status() == psutil.STATUS_STOPPED, "NSD to stop")
            yield

    def config(self, tables=""):
        """A new configuration file for sheetbend, and its DoT port. `tables` goes on from within [dnssec]."""
        port = next(self._ports)
        path = self.folder / f"{port}.toml"
        path.write_text(f"""
            listen = ["tls://127.0.0.1:{port}"]
            state_dir = "{port}"
            workers = 1
            tls = {{cert = "cert.pem", key = "key.pem"}}
            recursion = {{root_hints = "root.hints", ipv6 = false}}
            [dnssec]
            trust_anchors = "anchors.zone"
            {tables}
        """)
        return path, port

    def sheetbend(self, tables=""):
        path, port = self.config(tables)
        return self._resolver([*SHEETBEND, "serve", "--config", path], port)

    def unbound(self, options=""):
        port = next(self._ports)
        path = self.folder / f"{port}.conf"
        path.write_text(f"""server:
            interface: 127.0.0.1@{port} tls-port: {port} tls-service-pem: "cert.pem" tls-service-key: "key.pem"
            directory: "{self.folder}" chroot: "" username: "" pidfile: "" use-syslog: no do-ip6: no
            root-hints: "root.hints" trust-anchor-file: "anchors.zone" trust-anchor-signaling: no
            {options}
        """)
        return self._resolver([need("unbound", "unbound"), "-d", "-c", path], port)

    @contextmanager
    def _resolver(self, command, port):
        log = self.folder / f"{port}.log"
        with running(self.network.command(*command), log) as process:

            def connected():
                assert process.poll() is None, log.read_text()
                return self._connect("127.0.0.1", port)

            context = ssl.create_default_context(cafile=self.folder / "cert.pem")
            with context.wrap_socket(wait_until(connected, "the resolver"), server_hostname="127.0.0.1") as session:
                session.setblocking(False)
                yield Session(session, process.pid)

    def _nsd(self, address):
        config = [
            f'server: ip-address: {address} username: "" chroot: "" database: "" zonesdir: "{self.folder}"',
            f'pidfile: "" zonelistfile: "{address}.list" xfrdfile: "" xfrdir: "{self.folder}" rrl-ratelimit: 0',
            "remote-control: control-enable: no",
            *(f'zone: name: "{o}" zonefile: "{o}zone"' for o, z in self.zones.items() if address in z.servers.values()),
        ]
        path = self.folder / f"{address}.conf"
        path.write_text("\n".join(config) + "\n")
        return running(self.network.command(need("nsd", "nsd"), "-d", "-c", path), self.folder / f"{address}.log")

    def _wait_for(self, zone):
        query = dns.message.make_query(zone.origin, "SOA")

        def serves(address):
            if not (connection := self._connect(address, 53)):
                return False
            with connection:
                connection.setblocking(False)
                try:
                    return zone.soa in dns.query.tcp(query, address, timeout=5, sock=connection).answer
                except (OSError, EOFError, dns.exception.DNSException):
                    return False

        wait_until(lambda: all(map(serves, zone.servers.values())), f"NSD to serve {zone.origin}")

    def _connect(self, address, port):
        connection = self.network.socket(socket.SOCK_STREAM)
        connection.settimeout(PATIENCE)
        if connection.connect_ex((address, port)):
            connection.close()
            return None
        return connection


class Session:
    """One DoT connection to a resolver."""

    def __init__(self, connection, pid):
        self._connection, self.pid = connection, pid

    def ask(self, name, rdtype="A", *, flags=0, dnssec=True):
        query = dns.message.make_query(name, rdtype, use_edns=0, want_dnssec=dnssec)
        query.flags |= flags
        return dns.query.tls(query, "127.0.0.1", timeout=PATIENCE, sock=self._connection)
