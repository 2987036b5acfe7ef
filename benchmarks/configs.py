"""Each server's configuration: one thread, validation, a cache that holds every name, and no server to ask but ours."""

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

from sheetbend.bench.questions import LOOPBACK

UNBOUND_LISTENERS = {
    "udp": "interface: {host}@{port}",
    "tls": "interface: {host}@{port} tls-port: {port}",
    "https": "interface: {host}@{port} https-port: {port}",
}
KRESD_LISTENERS = {
    scheme: "net.listen('{host}', {port}, {{kind = '" + kind + "'}})"
    for scheme, kind in {"udp": "dns", "tls": "tls", "https": "doh2", "quic": "doq"}.items()
}
DNSDIST_LISTENERS = {
    "udp": "setLocal('{host}:{port}', {{maxInFlight = 100}})",
    "tls": "addTLSLocal('{host}:{port}', '{folder}/cert.pem', '{folder}/key.pem', {{maxInFlight = 100}})",
    "https": "addDOHLocal('{host}:{port}', '{folder}/cert.pem', '{folder}/key.pem', '/dns-query')",
}


class Root(NamedTuple):
    """The root server of a hierarchy, and the DS record of its key."""

    host: str
    address: str
    anchor: str


class Forward(NamedTuple):
    """The port of an upstream on loopback, and the DS record of the root key that signs its answers."""

    port: int
    anchor: str


class Setup(NamedTuple):
    """What differs between two starts of the same program."""

    folder: Path
    ports: Mapping[str, int]
    """By scheme. TCP shares the port of UDP."""
    source: Root | Forward
    idle_timeout: int | None = None
    """Seconds, in place of the program's default."""
    sessions: int = 1000
    """How many sessions the server must be able to hold."""


def write_certificate(folder: Path) -> None:
    """Writes a self-signed P-256 certificate to cert.pem, and its key to key.pem."""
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


def write_source(folder: Path, source: Root | Forward) -> None:
    (folder / "anchors.zone").write_text(f"{source.anchor}\n")
    if isinstance(source, Root):
        (folder / "root.hints").write_text(f". 86400 NS {source.host}\n{source.host} 86400 A {source.address}\n")


def _listeners(setup: Setup, lines: Mapping[str, str]) -> str:
    ports = {scheme: port for scheme, port in setup.ports.items() if scheme != "tcp"}
    return "\n".join(lines[each].format(host=LOOPBACK, port=port, folder=setup.folder) for each, port in ports.items())


def sheetbend(setup: Setup) -> str:
    """Everything that is not named here has its default. More tables may follow."""
    if isinstance(setup.source, Root):
        asking = '[recursion]\nroot_hints = "root.hints"\nipv6 = false'
    else:
        asking = f'[[forward]]\nzone = "."\nupstreams = ["udp://{LOOPBACK}:{setup.source.port}"]'
    return f"""\
listen = {json.dumps([f"{scheme}://{LOOPBACK}:{port}" for scheme, port in setup.ports.items()])}
state_dir = "state"
tls = {{cert = "cert.pem", key = "key.pem"}}
dnssec = {{trust_anchors = "anchors.zone"}}
{f"session = {{idle_timeout = {setup.idle_timeout}}}" if setup.idle_timeout else ""}
{asking}
"""


def unbound(setup: Setup) -> str:
    if isinstance(setup.source, Root):
        asking = 'root-hints: "root.hints" do-ip6: no'
    else:
        asking = f'do-not-query-localhost: no\nforward-zone: name: "." forward-addr: {LOOPBACK}@{setup.source.port}'
    # Once half of `incoming-num-tcp` is in use, new sessions get a hundredth of the idle timeout, at most 1.2 s. The
    # last 100 idle sessions are weighed within that time, and 10,000 then fit a limit of 20,000 descriptors.
    return f"""\
server:
    username: ""
    chroot: ""
    pidfile: ""
    directory: "{setup.folder}"
    use-syslog: no
    num-threads: 1
    module-config: "validator iterator"
    trust-anchor-file: "anchors.zone"
    trust-anchor-signaling: no
    {_listeners(setup, UNBOUND_LISTENERS)}
    tls-service-pem: "cert.pem"
    tls-service-key: "key.pem"
    incoming-num-tcp: {2 * setup.sessions - 200}
    {"outgoing-range: 32" if len(setup.ports) == 1 else ""}
    {f"tcp-idle-timeout: {setup.idle_timeout * 1000}" if setup.idle_timeout else ""}
    msg-cache-size: 256m
    rrset-cache-size: 512m
    {asking}
"""


def kresd(setup: Setup) -> str:
    source = setup.source
    if isinstance(source, Root):
        hints = f"hints.root({{['{source.host}'] = '{source.address}'}})"
        asking = f"net.ipv6 = false modules.load('hints > iterate') {hints}"
    else:
        asking = f"policy.add(policy.all(policy.FORWARD('{LOOPBACK}@{source.port}')))"
    return f"""\
-- These would ask for the root's records.
for _, name in ipairs({{'priming', 'detect_time_skew', 'ta_signal_query', 'ta_sentinel'}}) do modules.unload(name) end
trust_anchors.remove('.')
trust_anchors.add('{source.anchor}')
{_listeners(setup, KRESD_LISTENERS)}
net.tls('{setup.folder}/cert.pem', '{setup.folder}/key.pem')
{f"net.tcp_in_idle({setup.idle_timeout * 1000})" if setup.idle_timeout else ""}
cache.open(256 * MB, 'lmdb://{setup.folder}')
{asking}
"""


def dnsdist(setup: Setup) -> str:
    """dnsdist only forwards, and does not validate. It has threads for each listener, all pinned to the one core."""
    assert isinstance(setup.source, Forward)
    return f"""\
setSecurityPollSuffix('')
setMaxTCPClientThreads(1)
{f"setTCPRecvTimeout({setup.idle_timeout})" if setup.idle_timeout else ""}
{_listeners(setup, DNSDIST_LISTENERS)}
newServer({{address = '{LOOPBACK}:{setup.source.port}', maxInFlight = 100}}):setUp()
getPool(''):setCache(newPacketCache(1000000))
"""
