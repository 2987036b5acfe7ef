"""An embedded server with its API, for tests of the settings store."""

from contextlib import asynccontextmanager

import dns.rcode
import httpx

import sheetbend
from tests.support.programs import PATIENCE, free_port


class Household:
    def __init__(self, server, http):
        self.server, self.http, self.store = server, http, server._plane.settings

    async def call(self, method, route, body=None, **query):
        reply = await self.http.request(method, route, json=body, params=query)
        assert reply.status_code == 200, reply.text
        return reply.json()

    async def refusal(self, method, route, body=None, **query):
        """Returns the cause, and checks that nothing has changed."""
        before = self.store.stored, self.store.config, self._saved()
        reply = await self.http.request(method, route, json=body, params=query)
        assert reply.status_code == 400, reply.text
        assert (self.store.stored, self.store.config, self._saved()) == before
        return reply.json()["error"]

    async def post(self, route, **query):
        return await self.call("POST", route, **query)

    async def add(self, route, /, **fields):
        return await self.call("POST", route, fields)

    async def show(self, kind):
        """Returns the entries by key."""
        return {row["key"]: row for row in await self.call("GET", kind)}

    async def blocks(self, name, client="127.0.0.1"):
        return (await self.server.resolve(name, client=client)).rcode() == dns.rcode.NXDOMAIN

    async def answer(self, name, rdtype="A"):
        return [str(each) for rrset in (await self.server.resolve(name, rdtype)).answer for each in rrset]

    def _saved(self):
        path = self.store.config.state_dir / "settings.json"
        return path.exists() and path.read_bytes()


@asynccontextmanager
async def household(folder, upstream=None, middleware=(), **keys):
    """`keys` are those of the configuration file. It forwards every name to `upstream`, if there is one."""
    port, state = free_port(), folder / "state"
    config = {"listen": [], "state_dir": state, "admin": {"listen": f"127.0.0.1:{port}"}}
    config |= {"forward": [{"upstreams": [upstream.url], "dnssec": False}]} if upstream else {}
    async with sheetbend.Server(config | keys, middleware=middleware) as server:
        headers = {"Authorization": f"Bearer {(state / 'admin-token').read_text()}"}
        options = {"headers": headers, "timeout": PATIENCE, "trust_env": False, "verify": False}
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}/api/", **options) as http:
            yield Household(server, http)
