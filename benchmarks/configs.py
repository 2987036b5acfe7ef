"""Each server's configuration: one thread, a cache that holds every name, and no servers to ask but ours."""

import datetime
import json
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from sheetbend.bench.server import LOOPBACK

Ports = Mapping[str, int]
"""By scheme. TCP shares the port of UDP."""


class Root(NamedTuple):
    """What a resolver must be told of a hierarchy."""

    host: str
    address: str
    anchor: str
    """A DS record."""


Source = int | Root
"""The port of an upstream to forward to without validation, or a root to resolve from with it."""


def write_certificate(folder: Path) -> None:
    """cert.pem and key.pem: P-256, self-signed."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.IPAddress(ip_address(LOOPBACK))])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - day, now + 90 * day
    )
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    (folder / "cert.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    (folder / "key.pem").touch(0o600)
    (folder / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def write_root(folder: Path, root: Root) -> None:
    (folder / "root.hints").write_text(f". 86400 NS {root.host}\n{root.host} 86400 A {root.address}\n")
    (folder / "anchors.zone").write_text(f"{root.anchor}\n")


def sheetbend(folder: Path, ports: Ports, source: Source) -> str:
    """More top-level keys may go before it, and more tables after."""
    if isinstance(source, Root):
        asking = '[recursion]\nroot_hints = "root.hints"\nipv6 = false\n[dnssec]\ntrust_anchors = "anchors.zone"'
    else:
        asking = f'[[forward]]\nzone = "."\nupstreams = ["udp://{LOOPBACK}:{source}"]\ndnssec = false'
    return f"""\
listen = {json.dumps([f"{scheme}://{LOOPBACK}:{port}" for scheme, port in ports.items()])}
state_dir = "state"
tls = {{cert = "cert.pem", key = "key.pem"}}
{asking}
"""


def unbound(folder: Path, ports: Ports, source: Source) -> str:
    if isinstance(source, Root):
        asking = 'root-hints: "root.hints" trust-anchor-file: "anchors.zone" trust-anchor-signaling: no do-ip6: no'
    else:
        asking = (
            'module-config: "iterator" do-not-query-localhost: no\n'
            f'forward-zone: name: "." forward-addr: {LOOPBACK}@{source}'
        )
    return f"""\
server:
    username: ""
    chroot: ""
    pidfile: ""
    directory: "{folder}"
    use-syslog: no
    num-threads: 1
    interface: {LOOPBACK}@{ports["udp"]}
    interface: {LOOPBACK}@{ports["tls"]}
    interface: {LOOPBACK}@{ports["https"]}
    tls-port: {ports["tls"]}
    https-port: {ports["https"]}
    tls-service-pem: "cert.pem"
    tls-service-key: "key.pem"
    incoming-num-tcp: 1000
    msg-cache-size: 256m
    rrset-cache-size: 512m
    {asking}
"""


def kresd(folder: Path, ports: Ports, source: Source) -> str:
    if isinstance(source, Root):
        asking = (
            f"net.ipv6 = false modules.load('hints > iterate') hints.root({{['{source.host}'] = '{source.address}'}})\n"
            f"trust_anchors.add('{source.anchor}')"
        )
    else:
        # It keeps a stub's reply that has an OPT record for only its least TTL, which is 5 s by default.
        asking = f"cache.min_ttl(3600) policy.add(policy.all(policy.STUB('{LOOPBACK}@{source}')))"
    return f"""\
-- These would ask for the root's records.
for _, name in ipairs({{'priming', 'detect_time_skew', 'ta_signal_query', 'ta_sentinel'}}) do modules.unload(name) end
trust_anchors.remove('.')
net.listen('{LOOPBACK}', {ports["udp"]}, {{kind = 'dns'}})
net.listen('{LOOPBACK}', {ports["tls"]}, {{kind = 'tls'}})
net.listen('{LOOPBACK}', {ports["https"]}, {{kind = 'doh2'}})
net.tls('cert.pem', 'key.pem')
cache.size = 256 * MB
{asking}
"""


def dnsdist(folder: Path, ports: Ports, source: Source) -> str:
    """dnsdist only forwards. It has threads for each listener, all pinned to the one core."""
    assert isinstance(source, int)
    return f"""\
setSecurityPollSuffix('')
setMaxTCPClientThreads(1)
setLocal('{LOOPBACK}:{ports["udp"]}', {{maxInFlight = 100}})
addTLSLocal('{LOOPBACK}:{ports["tls"]}', 'cert.pem', 'key.pem', {{maxInFlight = 100}})
addDOHLocal('{LOOPBACK}:{ports["https"]}', 'cert.pem', 'key.pem', '/dns-query')
newServer({{address = '{LOOPBACK}:{source}', maxInFlight = 100}}):setUp()
getPool(''):setCache(newPacketCache(1000000))
"""
