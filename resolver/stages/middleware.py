"""Middleware: users' `async def f(request, call_next)`, run in tasks that no session's end can cancel."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

import dns.message
import dns.name
from dns.edns import EDECode

from boundary.fair_queue import FairQueue
from boundary.items import Client
from boundary.shares import Shares
from boundary.waiting import Alarm
from resolver.cache.entry import failure
from resolver.cache.packing import pack, unpack
from resolver.counters import RCODES
from resolver.resolutions import OVER_LIMIT, STOPPING
from resolver.result import Clock, Result
from resolver.settings import CoreLimits
from resolver.stages.query import Answer
from resolver.verdict import Kind, Verdict
from resolver.wire import names, objects
from resolver.wire.queries import QueryFlags
from resolver.wire.records import AA, AD, DO, QR, TC, ExtendedError, Key, describe, split_key

log = logging.getLogger(__name__)

STAGE = "middleware"
IN_MIDDLEWARE = ContextVar("in_middleware", default=False)
"""True in the task of a middleware call, and in the tasks that it starts."""
_FAILED = failure(EDECode.OTHER, "a middleware failed; the server's log has the details")


@dataclass(slots=True)
class Request:
    """A query, as a middleware sees it. Change `message`, or make another request, to ask for something else."""

    message: dns.message.Message
    client: Client
    """It has `address` and `transport` (the listener's URL scheme). `call_next` always asks for the original client."""


CallNext = Callable[[Request], Awaitable[dns.message.Message]]
Handler = Callable[[Request, CallNext], Awaitable[dns.message.Message]]


class Layer(NamedTuple):
    """One middleware, and the names that it sees."""

    name: str
    call: Handler
    zones: frozenset[names.Name] = frozenset([names.ROOT])


class Caller(Protocol):
    """A query, as far as this stage sees it."""

    wire: bytes
    key: Key
    flags: QueryFlags
    client: Client
    network: str

    def resume(self, answer: Answer) -> None: ...


Rest = Callable[[bytes, Callable[[Key, Answer], None]], None]
"""Sends a message down the rest of the query path, and calls back with its question and its answer."""


@dataclass(slots=True, eq=False)
class _Call:
    layer: Layer
    query: Caller
    rest: Rest
    context: Context = field(default_factory=copy_context)
    """Its query's own, with what an outer middleware has set. Its turn may come in that of another query."""
    has_begun: bool = False
    inner: dict[Key, tuple[Answer, Result]] = field(default_factory=dict)
    """What `call_next` gave for each question, and how that looked before the middleware could change it."""


class MiddlewareCalls:
    """The calls in flight. One that misses its deadline is not cancelled, and counts until it ends."""

    limits: CoreLimits

    def __init__(self, clock: Clock, acted: Counter[str]) -> None:
        self.tasks: set[asyncio.Task[None]] = set()
        self.failures: Counter[str] = Counter()
        self._clock = clock
        self._acted = acted
        self._shares: dict[str, Shares] = {}
        self._awaited: dict[_Call, Alarm] = {}
        self._turns = FairQueue()
        """A call costs as much as a hundred cached answers, so those of a burst begin a few at a time."""
        self._settled = asyncio.Event()
        self._out_of_time = False

    def begin(self, layer: Layer, query: Caller, rest: Rest) -> Answer | None:
        """A refusal, or None if the query will be resumed with the middleware's answer."""
        shares = self._shares.get(layer.name) or self._shares.setdefault(layer.name, Shares("middleware_calls"))
        if limit := shares.refusal(query.network, self.limits.middleware_calls, self.limits.client_share):
            self._acted[limit] += 1
        if limit or self._out_of_time:
            return Answer(OVER_LIMIT[limit] if limit else STOPPING, Verdict(Kind.REFUSED, STAGE, layer.name))
        call = _Call(layer, query, rest)
        deadline = asyncio.get_running_loop().time() + self.limits.resolution_time
        self._awaited[call] = Alarm(deadline, lambda: self._miss_deadline(call))
        shares.take(query.network)
        self._turns.submit(query.network, partial(self._start, call, shares))
        return None

    def release_all(self) -> None:
        """For the end of a shutdown: from now on no query waits for a middleware."""
        self._out_of_time = True
        for call in list(self._awaited):
            self._end(call, Answer(STOPPING, Verdict(Kind.REFUSED, STAGE, call.layer.name)))

    async def settled(self) -> None:
        """Waits until no query waits for a call."""
        while self._awaited:
            self._settled.clear()
            await self._settled.wait()

    def _start(self, call: _Call, shares: Shares) -> None:
        network = call.query.network
        if call not in self._awaited:
            shares.give_back(network)
            return
        call.has_begun = True
        try:
            request = Request(objects.read_query(call.query.wire, call.query.flags), call.query.client)
        except Exception:
            shares.give_back(network)
            asyncio.get_running_loop().call_soon(self._fail, call, "could not be given the query")
            return
        self.tasks.add(task := asyncio.create_task(self._run(call, request), name=STAGE, context=call.context))
        task.add_done_callback(self.tasks.discard)
        task.add_done_callback(lambda _: shares.give_back(network))

    async def _run(self, call: _Call, request: Request) -> None:
        IN_MIDDLEWARE.set(True)
        try:
            answer = self._answer(call, await call.layer.call(request, lambda request: self._call_next(call, request)))
        except (KeyboardInterrupt, GeneratorExit):  # these are the program's, and only pass through here
            raise
        except BaseException:  # it may have called sys.exit, or awaited something that was cancelled
            self._fail(call, "failed", with_traceback=True)
        else:
            self._end(call, answer)

    async def _call_next(self, call: _Call, request: Request) -> dns.message.Message:
        if not isinstance(request, Request):
            raise TypeError(f"call_next takes the request, not {type(request).__name__}")
        answers: asyncio.Queue[tuple[Key, Answer]] = asyncio.Queue()
        call.rest(request.message.to_wire(dns.name.root, 65535), lambda *answered: answers.put_nowait(answered))
        key, answer = await answers.get()
        found = Result(answer.entry.rcode)
        if answer.entry.plain.offsets:
            found = unpack(key, answer.entry, int(self._clock()), signed=bool(request.message.ednsflags & DO))
        response = objects.make_response(
            request.message, answer.entry, (found.answer, found.authority, found.additional)
        )
        call.inner[key] = answer, _result_of(response)
        return response

    def _answer(self, call: _Call, response: object) -> Answer:
        """A response that is handed on unchanged keeps its verdict. Any other loses an AD that is not its author's."""
        if not isinstance(response, dns.message.Message):
            raise TypeError(f"it returned {type(response).__name__}, not a dns.message.Message")
        result, verdict = _result_of(response), Verdict(Kind.LOCAL, STAGE, call.layer.name)
        if result.rcode >= (RCODES if call.query.flags.edns else 16):
            raise ValueError(f"it returned the response code {result.rcode}, which this client cannot be sent")
        for key, (answer, given) in call.inner.items():
            if given == result:
                if key == call.query.key and not (response.flags ^ answer.entry.flags) & TC:
                    return answer
                verdict = answer.verdict
        result.secure = result.secure and bool(response.flags & QR) and not call.inner
        entry = pack(call.query.key, result)
        entry.flags |= int(response.flags) & TC
        return Answer(entry, verdict)

    def _miss_deadline(self, call: _Call) -> None:
        if not call.has_begun:  # the middleware is not to blame
            self._acted["overload"] += 1
            self._end(call, Answer(OVER_LIMIT["overload"], Verdict(Kind.REFUSED, STAGE, call.layer.name)))
            return
        self._acted["resolution_time"] += 1
        self._fail(call, f"did not answer within {self.limits.resolution_time:g} s")

    def _fail(self, call: _Call, what: str, with_traceback: bool = False) -> None:
        if call in self._awaited:
            self.failures[call.layer.name] += 1
            question = describe(*split_key(call.query.key)[:2])
            log.error("the middleware %s %s for %s", call.layer.name, what, question, exc_info=with_traceback)
            self._end(call, Answer(_FAILED, Verdict(Kind.FAILED, STAGE, call.layer.name)))

    def _end(self, call: _Call, answer: Answer) -> None:
        if alarm := self._awaited.pop(call, None):
            alarm.disarm()
            self._settled.set()
            call.query.resume(answer)


def _result_of(response: dns.message.Message) -> Result:
    answer, authority, additional = map(objects.from_objects, response.sections[1:])
    error = next((ExtendedError(each.code, each.text or "") for each in response.extended_errors()), None)
    flags = response.flags
    return Result(response.rcode(), answer, authority, additional, bool(flags & AD), bool(flags & AA), error)
