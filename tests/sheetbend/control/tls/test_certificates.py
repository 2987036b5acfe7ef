import asyncio
import socket
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network

import curl_cffi
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

import sheetbend
from sheetbend.config.load import load
from sheetbend.control.tls import selfmade
from sheetbend.control.tls.certificates import Renewals
from sheetbend.control.tls.credentials import from_pem, to_pem
from sheetbend.control.tls.problems import expiry
from sheetbend.control.tls.selfmade import self_made
from tests.support.clients.sockets import connect
from tests.support.programs import free_port, need, wait_until
from tests.support.queries import assert_serves
from tests.support.server import Server
from tests.support.service import issue, point

NOW = datetime.now(UTC)


def verifies(folder, credentials):
    pem = credentials.chain[0].public_bytes(Encoding.PEM)
    words = [
        need("openssl", "openssl"),
        "verify",
        "-x509_strict",
        "-purpose",
        "sslserver",
        "-CAfile",
        folder / "ca.pem",
    ]
    return subprocess.run(words, input=pem, capture_output=True).returncode == 0


def test_keys_are_private_and_the_ca_signs_no_other_name(tmp_path):
    credentials = self_made(tmp_path, ["dns.home.arpa", "192.168.1.2"], NOW)
    assert credentials.names == ["localhost", "dns.home.arpa", "127.0.0.1", "::1", "192.168.1.2"]
    assert verifies(tmp_path, credentials)
    for path in tmp_path.iterdir():
        assert path.stat().st_mode & 0o777 == (0o600 if b"PRIVATE KEY" in path.read_bytes() else 0o644)
    pem = (tmp_path / "ca-key.pem").read_bytes()
    for name, allowed in {"dns.home.arpa": True, "example.com": False, "home.arpa": False}.items():
        names = x509.SubjectAlternativeName([selfmade._general_name(name)])
        assert verifies(tmp_path, selfmade._issue(from_pem(pem, pem), names, NOW, NOW + timedelta(1))) == allowed


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "k7x2m9qd4w.dns.localhost"])
async def test_boringssl_accepts_it(host):
    """curl_cffi has the verifier that Android's DNS client has."""
    clients = [{"name": "phone", "id": "k7x2m9qd4w"}]
    config = {"listen": ["https://127.0.0.1:0"], "tls": {"names": ["dns.localhost"]}, "clients": clients}
    async with sheetbend.Server(config) as server:
        url = server.urls[0].replace("127.0.0.1", host)
        options = {"verify": str(server.ca_file), "curl_options": {curl_cffi.CurlOpt.NOPROXY: "*"}}
        assert b"BoringSSL" in curl_cffi.Curl().version()
        assert (await asyncio.to_thread(curl_cffi.get, url, **options)).status_code == 400


def test_it_is_renewed_under_the_same_ca(tmp_path):
    old = self_made(tmp_path, (), NOW - timedelta(days=70))
    ca = (tmp_path / "ca.pem").read_bytes()
    config = load(None).model_copy(update={"state_dir": tmp_path})
    (new,) = Renewals().poll(config, (old,))
    assert new.chain[0].not_valid_after_utc > NOW + timedelta(days=80)
    assert Renewals().poll(config, (new,)) is None
    assert self_made(tmp_path, (), NOW).chain == new.chain
    assert (tmp_path / "ca.pem").read_bytes() == ca


@pytest.mark.parametrize("damaged", ["ca.pem", "ca-key.pem", "server-key.pem"])
def test_a_damaged_file_is_made_again(tmp_path, damaged):
    self_made(tmp_path, (), NOW)
    (tmp_path / damaged).write_bytes(b"\xff junk")
    assert verifies(tmp_path, self_made(tmp_path, (), NOW))


@pytest.mark.parametrize("clock", [NOW - timedelta(days=5), datetime(1970, 1, 1, tzinfo=UTC)])
def test_a_clock_in_the_past_changes_no_file(tmp_path, clock):
    self_made(tmp_path, (), NOW)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    self_made(tmp_path, (), clock)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("days", [(-200, 0, -150), (-200, 100, 0)], ids=["clock behind", "clock was ahead"])
def test_after_a_wrong_clock_the_certificate_holds_by_the_right_one(tmp_path, days):
    authorities = set()
    for day in days:
        credentials = self_made(tmp_path, (), NOW + timedelta(days=day))
        authorities.add((tmp_path / "ca.pem").read_bytes())
    assert verifies(tmp_path, credentials) and len(authorities) == 1


@pytest.mark.parametrize("years", [9.95, 11])
def test_a_clock_that_jumps_past_the_end_of_the_ca_and_back_leaves_it_trusted(tmp_path, years):
    self_made(tmp_path, (), NOW)
    before = {name: (tmp_path / name).read_bytes() for name in ("ca.pem", "ca-key.pem")}
    then = NOW + timedelta(days=365 * years + 5)
    ahead = self_made(tmp_path, (), then)
    assert self_made(tmp_path, (), then).chain == ahead.chain
    assert "check the clock" in next(expiry(ahead.chain[0], then)).text
    assert verifies(tmp_path, self_made(tmp_path, (), NOW))
    assert {name: (tmp_path / name).read_bytes() for name in before} == before


def test_a_ca_with_address_constraints_stays_and_signs_the_names_that_it_permits(tmp_path):
    subtrees = [x509.DNSName("localhost"), x509.DNSName("dns.home.arpa")]
    subtrees += [x509.IPAddress(ip_network(address)) for address in ("127.0.0.1", "::1")]
    ca = selfmade._issue(None, x509.NameConstraints(subtrees, None), NOW, NOW + selfmade.CA_LIFETIME)
    (tmp_path / "ca-key.pem").write_bytes(to_pem(ca))
    for names, signed in (["dns.home.arpa", "*.dns.home.arpa"], True), (["10.0.0.1"], False), (["a"], False):
        assert verifies(tmp_path, credentials := self_made(tmp_path, names, NOW))
        assert set(names) <= set(credentials.names) if signed else set(names).isdisjoint(credentials.names)
        assert (tmp_path / "ca-key.pem").read_bytes() == to_pem(ca)


async def test_devices_keep_working_when_names_are_added(tmp_path):
    """Each generation of devices holds the ca.pem of its day, and is tried with OpenSSL and with BoringSSL."""

    def connect_to(host, ca_file):
        context = ssl.create_default_context(cafile=ca_file)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname=host).close()
        options = {curl_cffi.CurlOpt.NOPROXY: "*", curl_cffi.CurlOpt.RESOLVE: [f"{host}:{port}:127.0.0.1"]}
        assert curl_cffi.get(f"https://{host}:{port}/", verify=str(ca_file), curl_options=options).status_code == 404

    port, names, devices = free_port(), [], []
    clients = [{"name": "phone", "id": "k7x2m9qd4w"}]
    config = {"listen": [f"https://127.0.0.1:{port}"], "state_dir": tmp_path / "state", "clients": clients}
    async with sheetbend.Server(config) as server:
        for name in "dns.home.arpa", "pi.lan":
            devices.append((tmp_path / f"{len(names)}.pem", ["127.0.0.1", "localhost", *names]))
            devices[-1][0].write_bytes(server.ca_file.read_bytes())
            await server.reload(config | {"tls": {"names": (names := [*names, name])}})
            newest = server.ca_file, ["127.0.0.1", "localhost", *names, f"k7x2m9qd4w.{name}"]
            for ca_file, hosts in (*devices, newest):
                for host in hosts:
                    await asyncio.to_thread(connect_to, host, ca_file)
            with pytest.raises(ssl.SSLCertVerificationError, match="subtree"):
                await asyncio.to_thread(connect_to, name, devices[-1][0])
        files = {path: path.read_bytes() for path in server.ca_file.parent.glob("*.pem")}
        await server.reload(config | {"tls": {"names": names}})
        assert {path: path.read_bytes() for path in files} == files


def test_a_renewal_is_picked_up_and_half_of_one_is_not(tmp_path, upstream):
    first, second = (issue(tmp_path / "ca", tmp_path / name) for name in ("first", "second"))
    for name in ("cert.pem", "key.pem"):
        point(tmp_path / name, tmp_path / "first" / name)
    tables = '[tls]\ncert = "cert.pem"\nkey = "key.pem"'
    with Server(tmp_path, upstream.url, ("tls", "quic"), top="workers = 2", tables=tables) as server:
        server.ca_file = tmp_path / "ca" / "ca.pem"

        def served():
            address = server.host, server.ports["tls"]
            return {ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(address)) for _ in range(12)}

        with connect(server, "dot") as earlier:
            assert_serves(earlier)
            point(tmp_path / "cert.pem", tmp_path / "second" / "cert.pem")
            wait_until(lambda: "does not match" in server.log, "the warning")
            assert served() == {first}
            point(tmp_path / "key.pem", tmp_path / "second" / "key.pem")
            wait_until(lambda: served() == {second}, "the new certificate")
            assert_serves(earlier)
        with connect(server, "doq") as connection:
            assert_serves(connection)
            assert connection.quic.tls._peer_certificate.public_bytes(Encoding.DER) == second
