"""The script's requests as DNS queries, and the real boundary and core to serve them."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ipaddress import ip_network

import dns.message
import dns.rcode
import dns.rrset

from boundary.gate import Gate
from boundary.settings import SessionLimits, SessionTimes
from resolver.cache.entry import Entry
from resolver.core import Core
from resolver.result import Question, Result
from resolver.setup import Setup
from resolver.stages import Asked, Lookup
from sheetbend.bench.questions import make_query
from sheetbend.demo.script import PATIENCE, Script

LOOPBACK = "127.0.0.1"


def query(number: int) -> bytes:
    return make_query(f"{number}.demo.example")


def number_of(message: bytes) -> int:
    return int(dns.message.from_wire(message).question[0].name[0])


class _Stages:
    """The core's policy, which lets all pass, and its resolve stage, which does the script's work."""

    def __init__(self, script: Script) -> None:
        self._script = script

    def answer(self, asked: Asked, lookup: Lookup) -> Entry:
        return lookup(asked.key)

    async def resolve(self, question: Question, checking_disabled: bool, deadline: float) -> Result:
        number = int(question.name[0])
        await self._script.work(number)
        return Result(dns.rcode.NOERROR, [dns.rrset.from_text(question.name, 60, "IN", "A", f"192.0.2.{number}")])


@asynccontextmanager
async def running_core(script: Script) -> AsyncIterator[Gate]:
    gate = Gate(SessionTimes(idle_timeout=PATIENCE, handshake_timeout=PATIENCE), SessionLimits())
    stages = _Stages(script)
    setup = Setup(resolver=stages, policies=lambda _: stages, allow=[ip_network(LOOPBACK)])
    core = Core(gate.queries, gate.ledger.limits, setup, time.time)
    running = asyncio.create_task(core.run())
    yield gate
    await gate.shut_down(asyncio.get_running_loop().time() + 1)
    core.stop()
    await running
