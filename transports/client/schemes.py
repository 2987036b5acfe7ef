"""The exchange for each kind of URL."""

from collections.abc import Callable

from boundary.exchange import Exchange
from transports.client.plain import UdpExchange
from transports.client.tcp import tcp_exchange
from transports.client.tls import TlsPeer
from transports.client.trust import Trust
from transports.endpoint import Endpoint


def exchanges_with(server: Endpoint, trust: Trust) -> Callable[[str], Exchange]:
    """Makes an exchange for an address of the server's host.

    That needs no running loop, and opens nothing before the first request.
    """
    name, port = server.server_name or server.host, server.port
    match server.scheme:
        case "udp":
            return lambda address: UdpExchange(address, port, tcp_exchange(address, port))
        case "tcp":
            return lambda address: tcp_exchange(address, port)
        case _:
            peer = TlsPeer(name, trust, "dot")
            return lambda address: tcp_exchange(address, port, peer)
