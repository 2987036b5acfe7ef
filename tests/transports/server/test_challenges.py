"""What Pebble does not try: a validator with TLS 1.2, and a proxy that speaks HTTP/2 to us."""

import asyncio
import ssl
from types import SimpleNamespace

import pytest
from cryptography import x509

import sheetbend
from sheetbend.control.tls.acme.attempt import ACME_IDENTIFIER, for_listeners
from tests.support.clients.sockets import connect
from tests.support.clients.tls import tls_context
from tests.support.queries import query

PROOFS = {"dns.example.net": ["token.thumbprint"]}


async def with_challenge(kind, client):
    async with sheetbend.Server({"listen": ["https://127.0.0.1:0", "http://127.0.0.1:0"]}) as server:
        server._node.running.tls.challenges = for_listeners(kind, PROOFS)
        ports = {each.scheme: each.port for each in server._node.running.components.config.listen}
        await asyncio.to_thread(client, SimpleNamespace(host="127.0.0.1", ports=ports, ca_file=None))
        return (await server.stats())["queries_answered"]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
async def test_a_validation_gets_its_certificate_and_nothing_else(version):
    def validate(server):
        context = tls_context(None, "acme-tls/1", version=version)
        with connect(server, "h2", context=context, server_name="dns.example.net") as connection:
            connection.ask(query("localhost."))
            connection.wait_closed()
        certificate = x509.load_der_x509_certificate(connection.tls.ssl.getpeercert(True))
        assert certificate.extensions.get_extension_for_oid(ACME_IDENTIFIER).critical

    assert await with_challenge("tls-alpn-01", validate) == 0


@pytest.mark.parametrize("kind", ["http1", "h2c"])
async def test_a_page_is_no_answer_and_leaves_the_connection_usable(kind):
    def validate(server):
        with connect(server, kind) as connection:
            for token in (b"token", b"other"):
                connection.request(b"GET", b"/.well-known/acme-challenge/" + token)
            connection.exchange(query("localhost."))
        assert (connection.answers[0], connection.failures[1]) == (b"token.thumbprint", ("status", 404))

    assert await with_challenge("http-01", validate) == 1
