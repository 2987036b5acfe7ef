"""The core alone, in virtual time, with a scripted resolve stage."""

import asyncio
import functools
import inspect
from collections import Counter
from ipaddress import ip_network

import dns.message
import dns.rcode
import dns.rrset

from boundary.items import Client
from resolver.config import CoreConfig
from resolver.core import Core
from resolver.settings import CacheSettings, CoreLimits
from resolver.stages.blocking.filters import Filter
from resolver.stages.own.zones import OwnNames
from resolver.stages.policy import Policy
from tests.support import virtual
from tests.support.objects import Question, Result, as_wire

EPOCH = 1_800_000_000
UDP = Client("192.0.2.1", "udp", datagram=True)
TCP = Client("192.0.2.1", "tcp", keepalive=True)
DOT = Client("192.0.2.1", "tls", encrypted=True, keepalive=True)


def rrset(line):
    name, ttl, rdtype, rdata = line.split(maxsplit=3)
    return dns.rrset.from_text_list(name, int(ttl), "IN", rdtype, rdata.split(" | "))


def address(question, ttl=100):
    return Result(dns.rcode.NOERROR, [rrset(f"{question.name} {ttl} A 192.0.2.7")])


PASSING = Policy({}, OwnNames({}, 60), Filter({}, 60, null_address=False))
"""The policy that changes nothing."""


class Rig:
    """Assign `script` (from a question to a Result; it may raise) and `delay`."""

    gone = None

    def __init__(self):
        self.script, self.delay = address, 0.01
        self.resolved = []
        self.limits = Counter()
        self.queries = asyncio.Queue()
        self.core = Core(self.queries, self.limits, self._setup(), self.clock)
        self.verdicts = []
        self.core.observer = lambda *seen: self.verdicts.append(seen[-1])
        self.task = asyncio.create_task(self.core.run())

    def clock(self):
        return EPOCH + asyncio.get_running_loop().time()

    def configure(self, **settings):
        self.core.apply(self._setup(**settings))

    def _setup(self, cache=None, limits=None, policies=lambda _: PASSING, resolver=None, allow=None, **more):
        return CoreConfig(
            resolver=resolver or self,
            policies=policies,
            allow=allow or [ip_network("192.0.2.0/24")],
            cache=CacheSettings(**cache or {}),
            limits=CoreLimits(**limits or {}),
            **more,
        )

    async def resolve(self, key, checking_disabled, deadline, subscribers):
        question = Question.from_key(key)
        self.resolved.append((question.name.to_text(), checking_disabled))
        script = self.script
        await asyncio.sleep(self.delay)
        return as_wire(script(question))

    def deliver(self, answers):
        for future, wire, lifetime in answers:
            future.set_result((wire, lifetime))

    def send(self, wire, client=TCP):
        """A future of the answer's bytes and lifetime."""
        future = asyncio.get_running_loop().create_future()
        self.queries.put_nowait((self, [(future, wire, client)]))
        return future

    async def ask(self, name="a.example.", rdtype="A", client=TCP, **options):
        query = dns.message.make_query(name, rdtype, **{"use_edns": 0} | options)
        wire, _ = await self.send(query.to_wire(), client)
        answer = dns.message.from_wire(wire)
        assert answer.id == query.id
        return answer


def with_rig(test):
    """Runs an async test in virtual time, with a new rig as its first argument."""

    def run(**parameters):
        async def main():
            await test(Rig(), **parameters)

        virtual.run(main())

    functools.update_wrapper(run, test)
    run.__signature__ = inspect.signature(functools.partial(test, None))  # the parameters that pytest supplies
    return run


def ede(message):
    return [(error.code, error.text) for error in message.extended_errors()]
