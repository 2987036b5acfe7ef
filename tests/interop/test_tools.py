"""dig, kdig, curl and nghttp against the real program, with a real NSD behind it."""

import subprocess
from base64 import urlsafe_b64encode

import dns.message
import pytest

from tests.support.programs import PATIENCE, need, nsd
from tests.support.queries import query
from tests.support.rig import LISTENERS
from tests.support.server import Server

TEXTS = [f'"{number:03}{"x" * 197}"' for number in range(150)]
ZONE = "\n".join(
    [
        "$TTL 300",
        "@ SOA ns mail 1 3600 600 86400 60",
        "@ NS ns",
        "ns A 192.0.2.53",
        "www A 192.0.2.1",
        "alias CNAME www",
        *(f"big TXT {text}" for text in TEXTS),
        "",
    ]
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with (
        nsd(tmp_path_factory.mktemp("nsd"), {"example.com.": ZONE}) as port,
        Server(tmp_path_factory.mktemp("interop"), f"udp://127.0.0.1:{port}", LISTENERS) as server,
    ):
        yield server


def run(program, package, *words, **options):
    command = [need(program, package), *map(str, words)]
    result = subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False, **options)
    assert result.returncode == 0, result
    return result.stdout


WAYS = [
    ("dig", "udp", "+notcp"),
    ("dig", "tcp", "+tcp"),
    ("dig", "tls", "+tls"),
    ("dig", "https", "+https"),
    ("dig", "https", "+https-get"),
    ("dig", "http", "+http-plain"),
    ("dig", "http", "+http-plain-get"),
    ("kdig", "udp", "+noignore"),
    ("kdig", "tcp", "+tcp"),
    ("kdig", "tls", "+tls"),
    ("kdig", "https", "+https"),
    ("kdig", "https", "+https-get"),
    ("kdig", "quic", "+quic"),
]


@pytest.mark.parametrize(("program", "scheme", "flag"), WAYS)
def test_dig_and_kdig(server, program, scheme, flag):
    trust = [f"+tls-ca={server.ca_file}", "+tls-hostname=localhost"] * (scheme in ("tls", "https", "quic"))
    # kdig falls back to TLS unless +quic follows the +tls-… options.
    words = ["@127.0.0.1", "-p", server.ports[scheme], "+timeout=30", *trust, flag]

    def ask(*question):
        return run(program, "bind9-dnsutils" if program == "dig" else "knot-dnsutils", *words, *question).decode()

    assert ask("+short", "alias.example.com").split() == ["www.example.com.", "192.0.2.1"]
    assert set(TEXTS) <= set(ask("+short", "big.example.com", "TXT").split())
    missing = ask("missing.example.com")
    assert "status: NXDOMAIN" in missing
    assert "WARNING" not in missing.upper()


@pytest.mark.parametrize(("scheme", "flag"), [("tcp", "+tcp"), ("tls", "+tls"), ("https", "+https")])
def test_kdig_asks_several_questions_in_one_session(server, scheme, flag):
    words = ["@127.0.0.1", "-p", server.ports[scheme], "+timeout=30", flag, "+keepopen", "+short"]
    output = run("kdig", "knot-dnsutils", *words, "www.example.com", "ns.example.com")
    assert output.split() == [b"192.0.2.1", b"192.0.2.53"]


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    ("scheme", "flag", "version"),
    [
        ("https", "--http2", b"2"),
        ("https", "--http1.1", b"1.1"),
        ("https", "--http1.0", b"1.1"),
        ("http", "--http2-prior-knowledge", b"2"),
        ("http", "--http2", b"1.1"),  # it offers an upgrade, which we pass over (RFC 9113 §3.1)
        ("http", "--http1.1", b"1.1"),
    ],
)
def test_curl(server, tmp_path, scheme, flag, version, method):
    wire, url = query("big.example.com.", "TXT"), f"{server.url(scheme)}/dns-query"
    words = ["--silent", "--noproxy", "*", "--cacert", server.ca_file, flag, "--output", tmp_path / "answer"]
    if method == "GET":
        words.append(f"{url}?dns={urlsafe_b64encode(wire).decode().rstrip('=')}")
    else:
        words += ["--header", "content-type: application/dns-message", "--data-binary", "@-", url]
    report = run("curl", "curl", *words, "--write-out", "%{http_version} %{http_code} %{content_type}", input=wire)
    assert report.split() == [version, b"200", b"application/dns-message"]
    assert len(dns.message.from_wire((tmp_path / "answer").read_bytes()).answer[0]) == len(TEXTS)


def test_nghttp_with_small_windows_and_no_header_table(server):
    encoded = urlsafe_b64encode(query("big.example.com.", "TXT")).decode().rstrip("=")
    words = ["--window-bits=8", "--connection-window-bits=10", "--header-table-size=0", "--padding=50"]
    answer = run("nghttp", "nghttp2-client", *words, f"{server.url('https')}/dns-query?dns={encoded}")
    assert len(dns.message.from_wire(answer).answer[0]) == len(TEXTS)
