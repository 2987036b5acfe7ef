"""A throw-away encrypted resolver for your own tests. It runs in a thread, so they may be plain functions.

pytest test_with_resolver.py
"""

import asyncio
import ssl
import threading
from urllib.parse import urlsplit

import dns.message
import dns.query
import dns.rcode
import pytest

import sheetbend

CONFIG = {
    "listen": ["tls://127.0.0.1:0", "https://127.0.0.1:0", "quic://127.0.0.1:0"],
    "local": {"records": ["api.example.com A 192.0.2.7"]},
}


async def offline(request, call_next):
    """Every other name is NXDOMAIN, so no query leaves the machine."""
    if request.message.question[0].name.to_text().lower() == "api.example.com.":
        return await call_next(request)
    reply = dns.message.make_response(request.message)
    reply.set_rcode(dns.rcode.NXDOMAIN)
    return reply


@pytest.fixture(scope="session")
def resolver():
    """It has `urls` and `ca_file`."""
    server = sheetbend.Server(CONFIG, middleware=[offline])
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(server.start())
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        yield server
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        runner.run(server.stop())


def ask(resolver, name):
    url, context = urlsplit(resolver.urls[0]), ssl.create_default_context(cafile=resolver.ca_file)
    query = dns.message.make_query(name, "A")
    return dns.query.tls(query, url.hostname, 60, url.port, ssl_context=context, server_hostname="localhost")


def test_a_known_name(resolver):
    assert ask(resolver, "api.example.com").answer[0][0].address == "192.0.2.7"


def test_any_other_name(resolver):
    assert ask(resolver, "www.example.com").rcode() == dns.rcode.NXDOMAIN
