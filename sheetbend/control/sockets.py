"""The listening sockets. The control plane owns them, so that they and their queues outlive a worker."""

import errno
import logging
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from ipaddress import ip_address

from sheetbend.base.errors import UserError
from sheetbend.config.host_network import has_ipv6, is_own
from sheetbend.config.schema import MOST_LISTENERS, UNPRIVILEGED_PORTS, Config, overlap
from transports.endpoint import DEFAULT_PORTS, DOH_PATH, BindAddress, Endpoint
from transports.server.affinity import steer
from transports.server.options import BACKLOG

log = logging.getLogger(__name__)

IP_FREEBIND = 15
PORT_ATTEMPTS = 16
"""The tries at finding a free port. One that is free for one protocol or address may be taken for another."""

ADVICE = {
    errno.EADDRINUSE: "another program, or another sheetbend, has that port",
    errno.EACCES: "a port below 1024 needs root, CAP_NET_BIND_SERVICE or socket activation",
    errno.EADDRNOTAVAIL: "this machine does not have that address",
    socket.EAI_NONAME: "this machine has no such interface",
}


class Sockets:
    """The listening sockets of one configuration. Each listener has a socket for each worker."""

    def __init__(self, workers: int, passed: Sequence[tuple[socket.socket, str]] = ()) -> None:
        self.workers = workers
        self.listeners: tuple[Endpoint, ...] = ()
        """The configured listeners, with their ports as bound."""
        self._passed = passed
        self._chosen: dict[int, int] = {}
        """The ports that the system chose for port 0, by the standard port of their schemes. They outlast a reload."""
        self._bound: dict[Endpoint, list[socket.socket]] = {}
        self._retired: dict[Endpoint, list[socket.socket]] = {}
        """The sockets of removed UDP and QUIC listeners. While a worker uses one, its port cannot be bound anew."""
        self.admin: socket.socket | None = None
        self._admin_at: Endpoint | None = None

    def listeners_for(self, config: Config) -> tuple[Endpoint, ...]:
        """Returns the listeners to serve.

        Sockets from systemd replace the defaults, and listeners on their addresses.
        """
        wanted = config.listen
        if "listen" not in config.model_fields_set:
            if self._passed:
                wanted = ()
            elif not is_own("::1"):
                wanted = tuple(each for each in wanted if ":" not in each.host)
        elif not has_ipv6():  # every IPv6 address is then none, which is no fault while another listener serves
            wanted = tuple(each for each in wanted if each.host != "::") or wanted
        passed = [_endpoint_of(sock, name, wanted) for sock, name in self._passed]
        return (*passed, *(endpoint for endpoint in wanted if not self._is_passed(endpoint, passed)))

    def rebound(self, config: Config) -> "Sockets":
        """Binds and returns the sockets of another configuration. Those that stay are shared. Raises UserError."""
        new = Sockets(self.workers, self._passed)
        known = {_place(sock): [sock] for sock, _ in self._passed}
        earlier = self._retired | self._bound
        known |= {endpoint.bind_address: sockets for endpoint, sockets in earlier.items()}
        with ExitStack() as undo:
            undo.callback(new.close, keep=self)
            new._chosen = {usual: port for usual, port in self._chosen.items() if any(e.port == port for e in earlier)}
            new.listeners = new._choose_ports(config.listen)
            known |= {endpoint.bind_address: sockets for endpoint, sockets in new._bound.items()}
            for endpoint in new.listeners:
                sockets = new._bound[endpoint] = known.get(endpoint.bind_address, [])
                neighbours = {old.host: socks for old, socks in earlier.items() if overlap(old, endpoint)}
                if not sockets:
                    self._bind_all(endpoint, sockets, [sock for socks in neighbours.values() for sock in socks])
                if endpoint.over_udp and ip_address(endpoint.host).is_unspecified:
                    # The kernel prefers an address's own socket, so that one goes on as a part of the wildcard.
                    new._bound |= {replace(endpoint, host=host): socks for host, socks in neighbours.items()}
            if len(new._bound) > MOST_LISTENERS:
                raise UserError("changing so many listeners takes a restart")
            staying = {each.bind_address for each in new._bound}
            new._retired = {
                old: each for old, each in earlier.items() if old.over_udp and old.bind_address not in staying
            }
            new._admin_at = at = config.admin.listen
            if at == self._admin_at:
                new.admin = self.admin
            elif at:
                moving = [self.admin] if self.admin and self._admin_at and overlap(self._admin_at, at) else []
                new.admin = _bind(at, moving)
            undo.pop_all()
        return new

    def listen(self) -> None:
        """Starts listening, so that connections wait in the queue for their worker. Raises UserError."""
        for endpoint, sockets in self._all().items():
            for sock in sockets:
                if not endpoint.over_udp:
                    with _explained(endpoint):
                        sock.listen(BACKLOG)
                    if len(sockets) > 1:
                        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        for endpoint, sockets in self._bound.items():
            if endpoint.over_udp:
                try:
                    steer(sockets[0], len(sockets), quic=endpoint.encrypted)
                except OSError as error:  # sandboxes such as gVisor
                    log.warning("clients of %s must reconnect when their address changes: %s", endpoint, error.strerror)

    @property
    def has_retired(self) -> bool:
        return bool(self._retired)

    def release(self, keep: set[BindAddress]) -> None:
        """Closes the sockets of removed listeners, except those that a worker still holds."""
        for endpoint in [each for each in self._retired if each.bind_address not in keep]:
            for sock in self._retired.pop(endpoint):
                sock.close()

    def of_worker(self, slot: int) -> dict[Endpoint, socket.socket]:
        """Returns one worker's sockets. All share a socket from systemd, but for QUIC, where only the first gets it."""
        return {
            endpoint: sockets[slot % len(sockets)]
            for endpoint, sockets in self._bound.items()
            if slot < len(sockets) or not (endpoint.over_udp and endpoint.encrypted)
        }

    def close(self, keep: "Sockets | None" = None) -> None:
        """Closes all sockets that `keep` does not share."""
        kept: set[socket.socket] = set()
        if keep:
            kept.update(*keep._all().values(), (sock for sock, _ in keep._passed))
        for sockets in self._all().values():
            for sock in set(sockets) - kept:
                sock.close()

    def _all(self) -> Mapping[Endpoint, list[socket.socket]]:
        return self._retired | self._bound | ({self._admin_at: [self.admin]} if self._admin_at and self.admin else {})

    def _is_passed(self, listener: Endpoint, passed: Sequence[Endpoint]) -> bool:
        """Returns whether a socket from systemd has the listener's address, so that it could not be bound."""
        for endpoint, (sock, _) in zip(passed, self._passed, strict=True):
            dual_stack = endpoint.host == "::" and not sock.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)
            if overlap(listener, endpoint) or (dual_stack and overlap(listener, replace(endpoint, host="0.0.0.0"))):
                covered = endpoint.host == listener.host or ip_address(endpoint.host).is_unspecified
                if not covered or (endpoint.scheme, endpoint.path) != (listener.scheme, listener.path):
                    log.warning("%s is not served: the service manager passed %s in its place", listener, endpoint)
                return True
        return False

    def _choose_ports(self, listeners: Sequence[Endpoint]) -> tuple[Endpoint, ...]:
        """Replaces port 0. UDP and TCP get one port, as a client needs after truncation, as do the other pairs."""
        for usual in {DEFAULT_PORTS[each.scheme] for each in listeners if not each.port} - self._chosen.keys():
            group = [each for each in listeners if not each.port and DEFAULT_PORTS[each.scheme] == usual]
            # TCP first: binding it to a given port would not notice a socket that does not listen yet.
            self._chosen[usual] = self._bind_to_free_port(sorted(group, key=lambda each: each.over_udp))
        return tuple(replace(each, port=each.port or self._chosen[DEFAULT_PORTS[each.scheme]]) for each in listeners)

    def _bind_to_free_port(self, group: Sequence[Endpoint], attempts: int = PORT_ATTEMPTS) -> int:
        trial, port = Sockets(self.workers), 0
        try:
            for endpoint in group:
                first = _bind(replace(endpoint, port=port), ())
                port = first.getsockname()[1]
                sockets = trial._bound[replace(endpoint, port=port)] = [first]
                self._bind_all(replace(endpoint, port=port), sockets, [])
        except UserError:
            trial.close()
            if not port or attempts == 1:
                raise
            return self._bind_to_free_port(group, attempts - 1)
        self._bound |= trial._bound
        return port

    def _bind_all(self, endpoint: Endpoint, sockets: list[socket.socket], leaving: list[socket.socket]) -> None:
        while len(sockets) < self.workers:
            sockets.append(_bind(endpoint, [*leaving, *sockets[:1]]))
        if not endpoint.over_udp and not leaving:  # TCP sockets clash only when they listen
            sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 0)


def _bind(endpoint: Endpoint, beside: Sequence[socket.socket]) -> socket.socket:
    """Binds a socket. A port's first has no SO_REUSEPORT, so that it cannot join another instance's unnoticed."""
    with _explained(endpoint), ExitStack() as undo:
        kind = socket.SOCK_DGRAM if endpoint.over_udp else socket.SOCK_STREAM
        family, *_, address = socket.getaddrinfo(endpoint.host, endpoint.port, 0, kind, 0, socket.AI_NUMERICHOST)[0]
        sock = undo.enter_context(socket.socket(family, kind))
        sock.setblocking(False)  # or each `dup` would make it block again, for its listener too
        if family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        if not endpoint.over_udp:  # on UDP this option would let anybody share the port
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        for sharing in (*beside, sock) if beside else ():
            sharing.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        if sys.platform == "linux" and not is_own(endpoint.host):
            sock.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)  # it serves as soon as the address comes
        sock.bind(address)
        undo.pop_all()
    return sock


@contextmanager
def _explained(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = f"; {ADVICE[error.errno]}" if error.errno in ADVICE else ""
        raise UserError(f"cannot listen on {endpoint.public}: {error.strerror}{advice}") from None


def _place(sock: socket.socket) -> BindAddress:
    host, port, *_ = sock.getsockname()
    return sock.type == socket.SOCK_DGRAM, host, port


def _endpoint_of(sock: socket.socket, name: str, configured: Sequence[Endpoint]) -> Endpoint:
    """Returns the listener for a socket from systemd.

    Its protocol is the one configured for the port, else the socket's name, else the usual one for that port.
    """
    over_udp, host, port = _place(sock)
    schemes = [name] if name in DEFAULT_PORTS else []
    schemes += [scheme for scheme, usual in (*DEFAULT_PORTS.items(), *UNPRIVILEGED_PORTS.items()) if usual == port]
    candidates = [
        *sorted((endpoint for endpoint in configured if endpoint.port == port), key=lambda each: each.host != host),
        *(Endpoint(s, host, port, DOH_PATH if s.startswith("h") else "") for s in (*schemes, "udp", "tcp")),
    ]
    return replace(next(each for each in candidates if each.over_udp == over_udp), host=host)
