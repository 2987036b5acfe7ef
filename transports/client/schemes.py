"""The exchange for each kind of URL. h2 and aioquic are slow to import, so only their users do."""

from collections import Counter
from collections.abc import Callable

from boundary.exchange import Exchange
from transports.client.connection import UpstreamConnection
from transports.client.multiplex import Multiplexer
from transports.client.plain import UdpExchange
from transports.client.tcp import TcpConnection, tcp_exchange
from transports.client.tls import TlsPeer
from transports.client.trust import CertificateTrust, expected_name
from transports.doq import ALPN
from transports.endpoint import Endpoint


def exchanges_with(
    server: Endpoint, trust: CertificateTrust, limits: Counter[str] | None = None
) -> Callable[[str], Exchange]:
    """Makes an exchange for an address of the server's host.

    That needs no running loop, and opens nothing before the first request.
    """
    if server.scheme == "udp":
        return lambda address: UdpExchange(address, server.port, tcp_exchange(address, server.port))
    connect = _connector(server, trust)
    return lambda address: Multiplexer(connect(address), encrypted=server.encrypted, limits=limits)


def _connector(
    server: Endpoint, trust: CertificateTrust
) -> Callable[[str], Callable[[Multiplexer], UpstreamConnection]]:
    name = expected_name(server)
    if server.scheme in ("tcp", "tls"):
        tls = TlsPeer(name, trust, "dot") if server.encrypted else None
        return lambda address: lambda owner: TcpConnection(owner, address, server.port, tls)
    if server.scheme in ("http", "https"):
        from transports.client.http1 import HttpServer

        tls = TlsPeer(name, trust, "h2", "http/1.1") if server.encrypted else None
        return lambda address: HttpServer(server, address, tls).connect

    from transports.client.doq import DoqConnection
    from transports.client.http3 import Http3Connection
    from transports.client.quic import QuicPeer

    if server.scheme == "quic":
        quic = QuicPeer(name, server.port, trust, ALPN)
        return lambda address: lambda owner: DoqConnection(owner, address, quic)
    quic = QuicPeer(name, server.port, trust, "h3")
    return lambda address: lambda owner: Http3Connection(owner, server, address, quic)
