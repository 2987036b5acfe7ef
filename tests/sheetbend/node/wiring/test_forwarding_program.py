"""The real program as a forwarder, with another instance of it as the upstream."""

import dns.rcode
import pytest

from tests.support.programs import wait_until
from tests.support.server import Server, sheetbend
from tests.support.upstream import address_of

SCHEMES = ("udp", "tcp", "tls", "https", "http", "quic", "h3")


def test_one_instance_forwards_to_another_over_every_transport(upstream, tmp_path):
    with Server(tmp_path / "far", upstream.url, SCHEMES) as far:
        tables = "".join(
            f'[[forward]]\nzone = "{scheme}.example.net"\nupstreams = ["{far.url(scheme)}"]\n'
            f'ca_file = "{far.ca_file}"\ndnssec = false\n'
            for scheme in SCHEMES
        )
        with Server(tmp_path / "near", None, tables=f"{tables}[recursion]\nprime = false") as near:
            for scheme in SCHEMES:
                name = f"a.{scheme}.example.net"
                assert near.ask(name).answer[0][0].address == address_of(name)
                assert len(near.ask(f"big.{scheme}.example.net", "TXT", "tcp").answer[0]) == 190


@pytest.mark.parametrize("workers", [1, 2])
def test_a_loop_through_another_resolver_is_found(workers, tmp_path):
    first = Server(tmp_path / "first", None)
    with Server(tmp_path / "second", first.url("udp")) as second:
        first.upstream = second.url("udp")
        first.configure(top=f"workers = {workers}")
        with first:
            assert first.ask("a.example.net", use_edns=0).rcode() == dns.rcode.SERVFAIL
            wait_until(lambda: "forwarding loop" in first.log, "the loop to be logged")


def test_an_upstream_by_name_on_the_command_line_is_told_the_remedy():
    result = sheetbend("serve", "--forward", "tls://dns.example.net")
    assert result.returncode == 2
    assert "tls://ADDRESS#dns.example.net" in result.stderr
