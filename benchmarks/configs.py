"""Each server's configuration: one thread, a cache that holds every name, no validation, and only our upstream."""

import datetime
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from sheetbend.bench.server import LOOPBACK

Ports = Mapping[str, int]
"""By scheme. TCP shares the port of UDP."""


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


def unbound(folder: Path, ports: Ports, upstream: int) -> str:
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
    module-config: "iterator"
    do-not-query-localhost: no
forward-zone:
    name: "."
    forward-addr: {LOOPBACK}@{upstream}
"""


def kresd(folder: Path, ports: Ports, upstream: int) -> str:
    return f"""\
-- These would ask for the root's records.
for _, name in ipairs({{'priming', 'detect_time_skew', 'ta_signal_query', 'ta_sentinel'}}) do modules.unload(name) end
trust_anchors.remove('.')
net.listen('{LOOPBACK}', {ports["udp"]}, {{kind = 'dns'}})
net.listen('{LOOPBACK}', {ports["tls"]}, {{kind = 'tls'}})
net.listen('{LOOPBACK}', {ports["https"]}, {{kind = 'doh2'}})
net.tls('cert.pem', 'key.pem')
cache.size = 256 * MB
policy.add(policy.all(policy.STUB('{LOOPBACK}@{upstream}')))
"""


def dnsdist(folder: Path, ports: Ports, upstream: int) -> str:
    """dnsdist has threads for each listener. All are pinned to the one core."""
    return f"""\
setSecurityPollSuffix('')
setMaxTCPClientThreads(1)
setLocal('{LOOPBACK}:{ports["udp"]}', {{maxInFlight = 100}})
addTLSLocal('{LOOPBACK}:{ports["tls"]}', 'cert.pem', 'key.pem', {{maxInFlight = 100}})
addDOHLocal('{LOOPBACK}:{ports["https"]}', 'cert.pem', 'key.pem', '/dns-query')
newServer({{address = '{LOOPBACK}:{upstream}', maxInFlight = 100}}):setUp()
getPool(''):setCache(newPacketCache(1000000))
"""
