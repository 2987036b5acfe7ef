"""The real session, with a record of what crosses it, and the means to cancel its task at a chosen await."""

import asyncio
import math
import types

from boundary.session import Session
from boundary.states import Ending, State
from tests.simulation import endings
from tests.simulation.truths import question_of


class WatchedSession(Session):
    """Changes no behaviour. The gate makes these in place of plain sessions."""

    def __init__(self, world, *arguments):
        self.world = world
        self.number = len(world.sessions)
        self.name = f"session {self.number}"
        self.suspensions = 0
        self.cancelled = self.evicted = False
        self.visitor = world.newcomer
        """None for the session of a UDP socket."""
        self.opened_at = self.busy_at = world.loop.time()
        """The second is when it was last given a query or an answer."""
        self.stopped_at = self.input_ended_at = self.closed_at = math.inf
        """When the server began to end it, when it took no more queries, and when it was closed."""
        self.stopped_as = self.input_ended_as = math.inf
        """The places of the first two in the order of all events."""
        self.opened_in, self.stopped_in = world.loop.turn, math.inf
        """Turns of the loop."""
        self.closed_by = None
        self.backlog_when_closed = False
        self.written_off = self.most_pending = self.delivered = 0
        if self.visitor:
            self.visitor.sessions.append(self)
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
                asked.accepted = asked.started = self.busy_at = world.loop.time()
                asked.accepted_as, asked.limits = next(world.order), world.limits
                asked.was_evicted = asked.truth.key in world.once_cached - world.now_cached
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
                asked.resolved = self.busy_at = world.loop.time()
        super().deliver(answers)

    def acknowledged(self, count, tickets=()):
        self.delivered += count * bool(self.unacknowledged)
        super().acknowledged(count, tickets)

    def _on(self, event, ending=None):
        self.evicted |= ending is Ending.EVICTED  # also if it was stopping for another cause
        before, first, pending = self.state, self.ending is None, self.pending + self.unacknowledged
        delivered, now, order = self.delivered, self.world.loop.time(), next(self.world.order)
        if not super()._on(event, ending):
            return False
        cause = f" ({ending})" if ending else ""
        self.world.note(self.name, f"{before.name} -> {self.state.name}{cause}, {pending} pending")
        if self.state is not State.OPEN:
            self.stopped_at, self.stopped_as = min(self.stopped_at, now), min(self.stopped_as, order)
            self.stopped_in = min(self.stopped_in, self.world.loop.turn)
        if not self.accepting:
            self.input_ended_at, self.input_ended_as = min(self.input_ended_at, now), min(self.input_ended_as, order)
        if self.state is State.CLOSED:
            self.closed_at, self.closed_by, self.written_off = now, ending, pending - (self.delivered - delivered)
            self.backlog_when_closed = bool(self.visitor and self.visitor.backlog)
        if ending and (first or self.written_off):
            endings.check_cause(self.world, self, ending)
        if before is State.STOPPING and self.state is State.DRAINING:
            endings.check_grace(self.world, self)
        return True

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
