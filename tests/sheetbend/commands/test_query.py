import asyncio
import json

import dns.edns
import dns.flags
import dns.message
import dns.rcode
import pytest

from sheetbend.commands.cli import main
from tests.support.programs import free_port
from tests.support.scripted import Identity, Scripted
from tests.support.upstream import address_of, standard_reply


@pytest.fixture
def query(capsys):
    def run(*words):
        return main(["query", "--timeout", "60", *map(str, words)]), *capsys.readouterr()

    return run


@pytest.mark.parametrize("scheme", ["tcp", "tls", "http", "https", "quic", "h3"])
async def test_every_transport_by_name(scheme, query, tmp_path):
    identity = Identity(tmp_path)
    async with Scripted(scheme, identity) as server:
        url = f"{scheme.upper()}://localhost:{server.port}"
        status, out, _ = await asyncio.to_thread(query, "a.example", "--server", url, "--ca-file", identity.ca_file)
    assert status == 0
    assert f"a.example.\t300\tIN\tA\t{address_of('a.example')}\n" in out


async def test_our_own_authority_is_trusted_on_loopback(query, tmp_path):
    async with Scripted("tls", Identity(tmp_path)) as server:
        status, out, err = await asyncio.to_thread(query, "a.example", "--server", server.url)
        assert (status, out) == (1, "")
        assert "certificate not trusted" in err and "--ca-file" in err
        (tmp_path / "state-home" / "sheetbend").mkdir(parents=True)
        (tmp_path / "ca.pem").rename(tmp_path / "state-home" / "sheetbend" / "ca.pem")
        assert (await asyncio.to_thread(query, "a.example", "--server", server.url))[0] == 0


def test_json_of_an_answer_that_needs_tcp(query, upstream):
    status, out, _ = query("big.example", "txt", "--server", upstream.url, "--json")
    reply = json.loads(out)
    assert (status, reply["rcode"], reply["flags"], len(reply["answer"])) == (0, "NOERROR", ["qr", "rd", "ra"], 190)


def test_an_extended_error_is_shown_as_plain_text(query, upstream):
    def reply(request):
        response = dns.message.make_response(request)
        response.use_edns(options=[dns.edns.EDEOption(6, "bad\x1b[2J")])
        response.set_rcode(dns.rcode.SERVFAIL)
        return response

    upstream.reply = reply
    status, out, _ = query("a.example", "--server", upstream.url)
    assert status == 0
    assert "status: SERVFAIL" in out and ";; EDE: 6 (DNSSEC Bogus): bad\\x1b[2J\n" in out


def test_an_address_is_looked_up_in_reverse_and_a_lost_datagram_is_repeated(query, upstream):
    upstream.reply = lambda request: standard_reply(request) if len(upstream.queries) > 1 else None
    assert query("192.0.2.1", "--server", upstream.url, "--dnssec", "--cd")[0] == 0
    request = upstream.queries[0]
    assert request.question[0].to_text() == "1.2.0.192.in-addr.arpa. IN PTR"
    assert request.flags & dns.flags.CD and request.ednsflags & dns.flags.DO


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a..example"], "is not a domain name"),
        (["a.example", "AAA"], "is not a record type"),
        (["a.example", "--server", "ftp://127.0.0.1"], "unknown scheme"),
        (["a.example", "--server", "tls://127.0.0.1#a..b"], "is not a host name"),
        (["a.example", "--ca-file", "missing.pem"], "missing.pem: No such file"),
        (["a.example"], "Connection refused"),
    ],
)
def test_mistakes(query, words, message):
    status, out, err = query("--server", f"127.0.0.1:{free_port()}", *words)
    assert status != 0 and not out
    assert message in err and err.count("\n") == 1


def test_silence(query, upstream):
    upstream.reply = lambda _: None
    status, _, err = query("a.example", "--server", upstream.url, "--timeout", "0.1")
    assert (status, err) == (1, f"sheetbend: no answer from {upstream.url}: timed out\n")
