"""The client that does nothing wrong while another floods. Its sessions are the benchmark's, and never retry."""

import asyncio
import math
import os
import time
from contextlib import closing, suppress
from typing import NamedTuple

from sheetbend.bench.clients.causes import SessionError
from sheetbend.bench.clients.session import SentQuery
from sheetbend.bench.questions import has_address
from tests.soak.floods import name_query, open_session

CACHED = name_query(b"cached")
PAUSE = 0.005
PATIENCE = 2.0
"""How long it waits for the last answers, once it has stopped asking."""


class Sample(NamedTuple):
    cached: bool
    sent: float
    took: float
    """The seconds until the right answer, or infinity if there was an error or no answer."""


def new_query():
    return name_query(os.urandom(8).hex().encode())


def ask_steadily(listener, source, going_on, pause=PAUSE, new_every=5):
    """Asks for the cached name after each pause, and now and then for a new one. Returns the samples of both."""

    async def ask(session):
        turn = 0
        while going_on():
            turn += 1
            for query in [CACHED] if not new_every or turn % new_every else [CACHED, new_query()]:
                session.ask(query, time.monotonic())
            session.flush()
            await asyncio.sleep(pause)

    samples = _in_session(listener, source, ask, PATIENCE)
    return [each for each in samples if each.cached], [each for each in samples if not each.cached]


def ask_in_new_session(listener, source, query):
    """Returns the sample of one query, timed from the session's first packet."""
    began = time.monotonic()

    async def ask(session):
        session.ask(query, began)

    with suppress(SessionError):
        return _in_session(listener, source, ask, 60)[0]
    return _sample(SentQuery(query, began, began), "no session")


def ask_at_once(listener, source, count, seconds):
    """Asks for so many new names, as quickly as the server's limit on streams allows. Returns their samples."""
    waiting = [new_query() for _ in range(count)]

    async def ask(session):
        while waiting and session.usable:
            for _ in range(min(len(waiting), session.room(count))):
                session.ask(waiting.pop(), time.monotonic())
            session.flush()
            await asyncio.sleep(0.001)

    return _in_session(listener, source, ask, seconds)


def _in_session(listener, source, ask, patience):
    """Lets `ask` use a new session, waits so long for what is still owed, and returns a sample for each query."""
    samples = []

    async def run():
        session = await open_session(listener, source, lambda *outcome: samples.append(_sample(*outcome)))
        with closing(session):
            await ask(session)
            session.flush()
            with suppress(TimeoutError):
                await asyncio.wait_for(session.drain(), patience)
            return samples + [_sample(asked, "no answer") for asked in session.pending.values()]

    return asyncio.run(run())


def _sample(asked, result):
    took = time.monotonic() - asked.due if has_address(asked.query, result) else math.inf
    return Sample(asked.query == CACHED, asked.due, took)
