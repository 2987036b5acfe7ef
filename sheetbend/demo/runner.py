"""The smallest case: a library that cancels its application at the end of input."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from boundary.gate import Gate
from boundary.items import Answer, Client
from boundary.states import Ending
from sheetbend.bench.questions import LOOPBACK
from sheetbend.demo.resolving import number_of, query, running_server
from sheetbend.demo.script import Conversation, SceneLog, Script

Requests = asyncio.Queue[int]


def library(application: Callable[[Requests], Coroutine[Any, Any, None]], over: Callable[[], bool]) -> Conversation:
    """Plays the library, which is the same for both applications. At the end of input, it cancels their task."""
    requests = Requests()
    task = asyncio.create_task(application(requests))
    return Conversation(requests.put_nowait, task.cancel, task.done, lambda: task.done() and over())


async def without_boundary() -> SceneLog:
    script = Script()

    async def serve(number: int) -> None:
        await script.work(number)
        script.answered(number)

    async def application(requests: Requests) -> None:
        async with asyncio.TaskGroup() as group:
            while number := await requests.get():
                group.create_task(serve(number))

    return await script.play(library(application, over=lambda: True))


class _Link:
    """Joins the library to a session. Its task only moves requests to the core's queue, so it can be cancelled."""

    def __init__(self, gate: Gate, script: Script) -> None:
        self._script = script
        self._session = gate.open_permanent(self, "demo")
        self.released = False

    async def application(self, requests: Requests) -> None:
        try:
            while number := await requests.get():
                self._session.submit([(None, query(number), Client(LOOPBACK, "demo"))])
        finally:
            self.stop_input()

    def send(self, answers: list[Answer]) -> None:
        for _, wire, _ in answers:
            self._script.answered(number_of(wire))
        self._session.answered(len(answers))

    def stop_input(self) -> None:
        self._session.end_input(Ending.FIN)

    def finish(self) -> None:
        self._session.close(Ending.FIN)

    def release(self) -> None:
        self.released = True


async def with_boundary() -> SceneLog:
    script = Script()
    async with running_server(script) as server:
        link = _Link(server.gate, script)
        return await script.play(library(link.application, over=lambda: link.released))
