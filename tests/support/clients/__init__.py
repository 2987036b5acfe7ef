"""Clients for every transport, with no I/O and none of the product's code. `base.Client` is their interface."""

from tests.support.clients.datagram import Udp
from tests.support.clients.quic import Doq, Http3
from tests.support.clients.stream import Http1, Http2, Prefixed
from tests.support.clients.tls import Tls, tls_context

SCHEMES = {
    "udp": "udp",
    "tcp": "tcp",
    "dot": "tls",
    "http1": "http",
    "https1": "https",
    "h2c": "http",
    "h2": "https",
    "doq": "quic",
    "h3": "h3",
}
"""For each kind of client, the scheme of the listener that it speaks to."""


def make_client(kind, ca_file=None, **options):
    """Without `ca_file`, any certificate is trusted. Over TLS, `context` replaces the usual `ssl.SSLContext`."""
    if kind in ("doq", "h3"):
        return (Doq if kind == "doq" else Http3)(ca_file, **options)
    if kind == "udp":
        return Udp()
    dialect = {"tcp": Prefixed, "dot": Prefixed, "http1": Http1, "https1": Http1, "h2c": Http2, "h2": Http2}[kind]
    if alpn := {"dot": "dot", "https1": "http/1.1", "h2": "h2"}.get(kind):
        context = options.pop("context", None) or tls_context(ca_file, alpn)
        options["tls"] = Tls(context, options.pop("session", None), options.pop("server_name", "localhost"))
    return dialect(**options)
