"""The real program: several workers, and a key that QUIC cannot use."""

import asyncio

from aioquic.asyncio import connect
from aioquic.quic.configuration import QuicConfiguration
from cryptography.hazmat.primitives.asymmetric import ec

from sheetbend.control.tls.credentials import to_pem
from tests.support.programs import PATIENCE
from tests.support.quic_lab import QUERY, credentials
from tests.support.server import Server
from transports.framing import frame


async def visit(server, ticket=None):
    """From a new port, so the kernel picks a worker afresh. Returns whether it resumed, and the new ticket."""
    configuration = QuicConfiguration(
        alpn_protocols=["doq"], server_name="localhost", cafile=str(server.ca_file), session_ticket=ticket
    )
    tickets = asyncio.Queue()
    options = {"configuration": configuration, "session_ticket_handler": tickets.put_nowait}
    async with asyncio.timeout(PATIENCE), connect("127.0.0.1", server.ports["quic"], **options) as client:
        reader, writer = await client.create_stream()
        writer.write(frame(QUERY))
        writer.write_eof()
        assert QUERY[12:] in await reader.read()
        return client._quic.tls.session_resumed, await tickets.get()


async def test_a_ticket_and_a_retry_token_hold_in_every_worker(tmp_path, upstream):
    with Server(tmp_path, upstream.url, ["quic"], top="workers = 2", tables="[limits]\nquic_unproven = 0") as server:
        resumed, ticket = await visit(server)
        assert not resumed
        visits = await asyncio.gather(*(visit(server, ticket) for _ in range(16)))
    assert all(resumed for resumed, _ in visits)


def test_check_names_a_p521_key_only_where_quic_needs_it(tmp_path):
    (tmp_path / "both.pem").write_bytes(to_pem(credentials(ec.generate_private_key(ec.SECP521R1()))))
    tables = '[tls]\ncert = "both.pem"\nkey = "both.pem"'
    assert Server(tmp_path, None, ["tls"], tables=tables).command("check").returncode == 0
    result = Server(tmp_path, None, ["tls", "h3"], tables=tables).command("check")
    assert result.returncode == 2
    assert "both.pem: quic:// and h3:// cannot use a key on the curve secp521r1" in result.stderr
