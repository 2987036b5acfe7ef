"""The real session, with a record of what crosses it, and the means to cancel its task at a chosen await."""

import asyncio
import math
import types

from boundary.session import Session
from boundary.states import Ending, State
from tests.simulation.truths import question_of


class WatchedSession(Session):
    """Changes no behaviour. The gate makes these in place of plain sessions."""

    def __init__(self, world, *arguments):
        self.world = world
        self.number = len(world.sessions)
        self.name = f"session {self.number}"
        self.suspensions = 0
        self.cancelled = False
        self.stopped_at = self.closed_at = math.inf
        """When the server stopped taking its queries, whether in good order or not; and when it was closed."""
        self.closed_by = None
        self.written_off = self.most_pending = 0
        world.sessions.append(self)
        super().__init__(*arguments)

    def __hash__(self):
        """Addresses differ from run to run, and so would the order of a set of sessions."""
        return self.number

    @property
    def interrupted(self):
        """By a cancellation, or by an exception. That is logged, so it is a fault by itself."""
        return self.cancelled or self.closed_by is Ending.INTERNAL_ERROR

    def submit(self, queries):
        world = self.world
        for _, wire, client in queries:
            asked = world.asked.get(question_of(wire))
            if world.require(asked and asked.whole, "a query was accepted that no client had sent whole"):
                world.note(self.name, f"accepts query {asked.number}")
                world.require(asked.accepted is None, f"{asked} was accepted twice")
                world.require(client.address == asked.visitor.peer[0], f"{asked} was put down to another address")
                asked.accepted = asked.started = world.loop.time()
                asked.session, asked.floor, asked.policies = self, world.floor, [*world.policies]
        super().submit(queries)
        self.most_pending = max(self.most_pending, self.pending)
        bound = world.loosest("queries_per_session")
        world.require(self.transport == "udp" or self.pending <= bound, f"{self.name} exceeds queries_per_session")

    def deliver(self, answers):
        world = self.world
        for _, wire, _ in answers:
            asked = world.asked.get(question_of(wire))
            if world.require(asked and asked.session is self, f"{self.name} was handed another session's answer"):
                world.require(wire == asked.made, f"the answer to {asked} is not the one that the logs were shown")
                world.require(asked.resolved is None, f"the core answered {asked} twice")
                asked.resolved = world.loop.time()
        super().deliver(answers)

    def stop(self, ending):
        self._cut_off(ending)
        super().stop(ending)

    def close(self, ending):
        self._cut_off(ending)
        if self.state is not State.CLOSED:
            self.closed_by = ending
        super().close(ending)

    def _cut_off(self, ending):
        now = self.world.loop.time()
        if ending is Ending.IDLE and self.state is State.OPEN:
            self.world.require(not self.pending, f"{self.name} was called idle while it was owed an answer")
        self.stopped_at = min(self.stopped_at, now)

    def _on(self, event, ending=None):
        before, pending = self.state, self.pending + self.unacknowledged
        changed = super()._on(event, ending)
        if changed:
            cause = f" ({ending})" if ending else ""
            self.world.note(self.name, f"{before.name} -> {self.state.name}{cause}, {pending} pending")
            if self.state is State.CLOSED:
                self.closed_at, self.written_off = self.world.loop.time(), pending
        return changed

    def run(self):
        plan = self.world.schedule.cancel
        plan = plan if plan and plan.session == self.number and not self.world.upstreams.calm else None
        loop, work = self.world.loop, self._run(plan)
        if plan and not plan.suspension:  # queued ahead of the first step of the task that is about to be made
            loop.call_soon(lambda: self._cancel(next(task for task in loop.tasks if task.get_coro() is work), plan))
        return work

    async def _run(self, plan):
        await self._counting(super().run(), plan)

    @types.coroutine
    def _counting(self, watched, plan):
        """Stands between the coroutine and its task, and passes everything on."""
        step, value = watched.send, None
        while True:
            try:
                future = step(value)
            except StopIteration:
                return
            self.suspensions += 1
            if plan and plan.suspension == self.suspensions:
                task = asyncio.current_task()
                if plan.woken and future is not None:
                    future.add_done_callback(lambda _, task=task: self._cancel(task, plan))
                else:
                    self._cancel(task, plan)
            try:
                step, value = watched.send, (yield future)
            except BaseException as interruption:
                step, value = watched.throw, interruption

    def _cancel(self, task, plan, turns=0):
        if not turns:
            self.world.note(self.name, f"is cancelled at suspension {plan.suspension}")
        self.cancelled = True
        self.world.cancelled.add(task)
        if task.cancel() and plan.again and turns < 10:
            self.world.loop.call_soon(self._cancel, task, plan, turns + 1)
