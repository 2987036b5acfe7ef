"""Each server's configuration under any load: one thread, and no server to ask but ours."""

import datetime
import json
from collections.abc import Mapping, Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from sheetbend.bench.questions import LOOPBACK
from transports.endpoint import Endpoint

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


class Setup(NamedTuple):
    """What differs between two starts of the same program. All else has the program's default."""

    folder: Path
    listen: Mapping[str, Endpoint]
    """The listeners, by scheme. TCP shares the port of UDP."""
    upstreams: Sequence[Endpoint] = ()
    """Where every name is forwarded. The peers take only the first."""
    ca_file: Path | None = None
    """The certificate of an encrypted upstream."""
    hints: Path | None = None
    """The root hints of a hierarchy whose servers have only IPv4 addresses."""
    anchors: Path | None = None
    """The DS record of the root's key. Without it, forwarded answers are not validated."""
    prefetch: bool = False
    """Whether a peer's own prefetching is turned on. sheetbend's is on by default."""
    cache_all: bool = False
    """Whether a peer's cache is made large enough for every name of a comparison."""
    idle_timeout: int | None = None
    sessions: int | None = None
    """How many sessions Unbound must be able to hold."""
    more: str = ""
    """Further lines for the end of the file."""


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


def _listeners(setup: Setup, lines: Mapping[str, str]) -> str:
    return "\n".join(
        lines[scheme].format(host=listener.host, port=listener.port, folder=setup.folder)
        for scheme, listener in setup.listen.items()
        if scheme != "tcp"
    )


def _lines(*lines: object) -> str:
    """Joins the lines that apply. One that does not is written as `condition and line`, and so is false."""
    return "".join(f"{line}\n" for line in lines if line)


def _is_encrypted(setup: Setup) -> bool:
    return any(listener.encrypted for listener in setup.listen.values())


def sheetbend(setup: Setup) -> str:
    """All tables are inline, so `more` may have top-level keys as well as tables."""
    forward = f"upstreams = {json.dumps(list(map(str, setup.upstreams)))}, dnssec = {json.dumps(bool(setup.anchors))}"
    trust = f', ca_file = "{setup.ca_file}"' if setup.ca_file else ""
    return _lines(
        f"listen = {json.dumps(list(map(str, setup.listen.values())))}",
        'state_dir = "state"',
        _is_encrypted(setup) and 'tls = {cert = "cert.pem", key = "key.pem"}',
        setup.anchors and f'dnssec = {{trust_anchors = "{setup.anchors}"}}',
        setup.hints and f'recursion = {{root_hints = "{setup.hints}", ipv6 = false}}',
        setup.idle_timeout and f"session = {{idle_timeout = {setup.idle_timeout}}}",
        setup.upstreams and f"forward = [{{{forward}{trust}}}]",
    )


def unbound(setup: Setup) -> str:
    text = _lines(
        f'server: username: "" chroot: "" pidfile: "" directory: "{setup.folder}" use-syslog: no num-threads: 1',
        _listeners(setup, UNBOUND_LISTENERS),
        _is_encrypted(setup) and 'tls-service-pem: "cert.pem" tls-service-key: "key.pem"',
        f'module-config: "{"validator iterator" if setup.anchors else "iterator"}"',
        setup.anchors and f'trust-anchor-file: "{setup.anchors}" trust-anchor-signaling: no',
        setup.hints and f'root-hints: "{setup.hints}" do-ip6: no',
        setup.ca_file and f'tls-cert-bundle: "{setup.ca_file}"',
        setup.prefetch and "prefetch: yes prefetch-key: yes",
        setup.cache_all and "msg-cache-size: 256m rrset-cache-size: 512m",
        setup.idle_timeout and f"tcp-idle-timeout: {setup.idle_timeout * 1000}",
        # Once half of `incoming-num-tcp` is in use, new sessions get a hundredth of the idle timeout, at most 1.2 s.
        # The last 100 idle sessions are weighed within that time, and 10,000 then fit a limit of 20,000 descriptors.
        setup.sessions and f"incoming-num-tcp: {2 * setup.sessions - 200}",
        len(setup.listen) == 1 and "outgoing-range: 32",
    )
    for upstream in setup.upstreams[:1]:
        name = f"#{upstream.server_name}" if upstream.server_name else ""
        text += _lines(
            "do-not-query-localhost: no",
            upstream.scheme == "tcp" and "tcp-upstream: yes",
            f'forward-zone: name: "." forward-addr: {upstream.host}@{upstream.port}{name}',
            upstream.encrypted and "forward-tls-upstream: yes",
        )
    return text


def kresd(setup: Setup) -> str:
    """Prefetching and an encrypted upstream need version 6."""
    # These modules ask for the root's records. A household's resolver has them, but they must not add to a row's work.
    unloaded = ["ta_signal_query", *(() if setup.prefetch else ("priming", "detect_time_skew", "ta_sentinel"))]
    text = _lines(
        *(f"modules.unload('{name}')" for name in unloaded),
        "trust_anchors.remove('.')",
        setup.anchors and f"trust_anchors.add_file('{setup.anchors}', true)",
        _listeners(setup, KRESD_LISTENERS),
        _is_encrypted(setup) and f"net.tls('{setup.folder}/cert.pem', '{setup.folder}/key.pem')",
        setup.idle_timeout and f"net.tcp_in_idle({setup.idle_timeout * 1000})",
        setup.hints and f"net.ipv6 = false modules.load('hints > iterate') hints.root_file('{setup.hints}')",
        f"cache.open({256 if setup.cache_all else 100} * MB, 'lmdb://{setup.folder}')",
        # Its default least TTL of 5 s would outlast the TTLs of the page benchmark, which are scaled down.
        setup.prefetch and "modules.load('prefetch') cache.min_ttl(0)",
    )
    for upstream in setup.upstreams[:1]:
        server = f"'{upstream.host}', tls = true, hostname = '{upstream.server_name}', ca_file = '{setup.ca_file}'"
        if upstream.encrypted:
            text += f"policy.rule_forward_add('.', {{dnssec = true}}, {{{{{server}}}}})\n"
        else:
            text += f"policy.add(policy.all(policy.FORWARD('{upstream.host}@{upstream.port}')))\n"
    return text


def dnsdist(setup: Setup) -> str:
    """dnsdist only forwards, and does not validate. It has threads for each listener, all pinned to the one core."""
    return _lines(
        "setSecurityPollSuffix('')",
        "setMaxTCPClientThreads(1)",
        setup.idle_timeout and f"setTCPRecvTimeout({setup.idle_timeout})",
        _listeners(setup, DNSDIST_LISTENERS),
        f"newServer({{address = '{setup.upstreams[0].authority}', maxInFlight = 100}}):setUp()",
        "getPool(''):setCache(newPacketCache(1000000))",
    )


def pdns_recursor(setup: Setup) -> str:
    """It has only plain listeners here. An upstream on port 853 is asked over TLS."""
    return _lines(
        f"incoming: {{listen: ['{setup.listen['udp'].authority}']}}",
        "outgoing: {dont_query: []}",
        f"dnssec: {{validation: validate, trustanchorfile: '{setup.anchors}'}}",
        setup.prefetch and "recordcache: {refresh_on_ttl_perc: 10}",
        "logging: {disable_syslog: true}",
        f"recursor:\n  threads: 1\n  hint_file: '{setup.hints}'\n  socket_dir: '{setup.folder}'",
        "  security_poll_suffix: ''",
        *(f"  forward_zones_recurse: [{{zone: ., forwarders: ['{each.authority}']}}]" for each in setup.upstreams[:1]),
    )


def nsd(setup: Setup) -> str:
    folder, listener = setup.folder, setup.listen["udp"]
    return _lines(
        f'server: ip-address: {listener.host}@{listener.port} username: "" chroot: "" database: ""',
        f'zonesdir: "{folder}" pidfile: "" zonelistfile: "list" xfrdfile: "" xfrdir: "{folder}" rrl-ratelimit: 0',
        "remote-control: control-enable: no",
    )


def nsd_zones(files: Sequence[Path]) -> str:
    """Returns the lines that make NSD serve these files, each of which is named for its zone, as in `com.zone`."""
    return _lines(*(f'zone: name: "{path.name.removesuffix("zone")}" zonefile: "{path}"' for path in files))
