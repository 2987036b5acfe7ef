"""The server's side of ACME: it decides when to attempt to obtain a certificate, and reports failures."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from cryptography.hazmat.primitives.serialization import load_pem_private_key

from sheetbend.base import durable
from sheetbend.base.channel import BlockingChannel, ChannelClosedError
from sheetbend.base.child import child_process
from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.control.health.judgement import Problem
from sheetbend.control.runtime import Runtime
from sheetbend.control.tls.acme import NO_CERTIFICATE
from sheetbend.control.tls.acme.assistant import Assistant
from sheetbend.control.tls.acme.job import AttemptOutcome, Job
from sheetbend.control.tls.acme.quota import LONGEST_HOLD, Quota
from sheetbend.control.tls.credentials import new_key, read_stored
from transports.server.credentials import Challenges, Credentials

log = logging.getLogger(__name__)

SUBJECT, TASK = "the certificate authority", "renewing the certificate"
ATTEMPT_SECONDS = 1800
"""The time for a whole order, slow DNS hooks included."""
LONGEST_SLEEP = 60
"""The longest single sleep, since the clock that times it stands still during a suspension."""
LONGEST_PAUSE = 6 * 3600
NOTICE_SECONDS = 30
"""A first order that takes longer shows in the health."""
SLOW_START = Problem(SUBJECT, "The first certificate has not been issued yet, so clients reject us; wait for it.")


def pause_after(failures: int, reached: bool) -> float:
    """Returns the seconds before the next attempt. They grow more slowly while the authority is out of reach."""
    steps = min(failures, 16) - 1
    return float(min(15 * 4**steps, LONGEST_PAUSE) if reached else min(2 * 2**steps, LONGEST_PAUSE / 6))


class Renewer:
    def __init__(self, runtime: Runtime, issued: Callable[[], Awaitable[None]]) -> None:
        """Starts renewing in the background. `issued` puts the stored certificate into use."""
        self._runtime, self._job, self._health = runtime, Job.of(runtime.config), runtime.health
        self._quota = Quota(self._job.file.parent, self._job.settings.names)
        self._assistant = Assistant(runtime, self._job, self._quota, issued)
        self._retry = asyncio.Event()
        self._failures = 0
        runtime.in_background(TASK, self._run)

    def goes_on(self) -> bool:
        """Returns whether this renewer still fits the configuration after a reload, and stops it for good if not.

        One that fits ends its pause, since the reload may have removed the cause of a failure.
        """
        if self._runtime.config.tls.acme and Job.of(self._runtime.config) == self._job:
            self._retry.set()
            return True
        self._runtime.in_background(TASK, None)
        self._health.clear(SUBJECT)
        return False

    async def _run(self) -> None:
        orders = 0
        if (held := self._quota.held())[0]:
            await self._pause(AttemptOutcome(held[0], failure=held[1]), 0)
        while True:
            outcome = await self._attempt()
            if outcome.failure:
                self._failures += 1
                if self._failures > 1:  # the health logs the first
                    log.warning("still no new certificate: %s", outcome.failure)
                if outcome.wait:
                    self._quota.hold(outcome.wait, outcome.failure)
                await self._pause(outcome, pause_after(self._failures, outcome.reached))
                continue
            # A new certificate is due at once only by a wrong clock or wrong advice, and that must not make a loop.
            self._failures, orders = 0, orders + 1 if outcome.issued else 0
            self._health.clear(SUBJECT)
            await _sleep(pause_after(orders - 1, reached=True) if orders > 1 else outcome.wait)

    async def _pause(self, outcome: AttemptOutcome, seconds: float) -> None:
        """Waits for the limits, whatever happens, and then for the rest of `seconds`, unless a reload ends that."""
        hold = min(outcome.wait, LONGEST_HOLD)
        limit = self._quota.wait()[0]
        when = datetime.fromtimestamp(time.time() + max(hold, limit, seconds), UTC)
        text = f"{NO_CERTIFICATE}: {outcome.failure.rstrip('.')}; the next try is at {when:%Y-%m-%d %H:%M} UTC."
        self._health.report(Problem(SUBJECT, text))
        self._retry.clear()
        await _sleep(max(hold, limit))
        with suppress(TimeoutError):
            async with asyncio.timeout(max(0, seconds - max(hold, limit))):
                await self._retry.wait()

    async def _attempt(self) -> AttemptOutcome:
        try:
            account_key, current = await in_thread(self._account_key), read_stored(self._job.file)
        except (UserError, OSError) as error:
            return AttemptOutcome(failure=str(error), reached=False)
        fits = current and set(current.names) == set(self._job.settings.names)
        notice = asyncio.get_running_loop().call_later(NOTICE_SECONDS, self._health.report, SLOW_START)
        if fits or self._failures:
            notice.cancel()
        try:
            async with child_process(self._assistant) as child, asyncio.timeout(ATTEMPT_SECONDS):
                outcome = await child.call(_in_child, self._job, account_key, current if fits else None)
        except TimeoutError:
            outcome = AttemptOutcome(failure=f"the order took more than {ATTEMPT_SECONDS} s")
        except OSError as error:
            outcome = AttemptOutcome(failure=f"a process cannot be started: {error.strerror}", reached=False)
        except ChannelClosedError:
            outcome = AttemptOutcome(failure="the process that orders it ended early; see the log")
        finally:
            notice.cancel()
        await self._assistant.publish(Challenges())
        return outcome

    def _account_key(self) -> bytes:
        """Returns the account's key, and makes one if there is none. The authority finds the account by it."""

        def checked(pem: bytes) -> bytes:
            load_pem_private_key(pem, None)
            return pem

        if not (key := durable.load(path := self._job.file.with_name("account-key.pem"), checked)):
            durable.save(path, key := new_key())
        return key


def _in_child(server: BlockingChannel, job: Job, account_key: bytes, current: Credentials | None) -> AttemptOutcome:
    from sheetbend.control.tls.acme.attempt import attempt

    return attempt(server, job, account_key, current.chain[0] if current else None)


async def _sleep(seconds: float) -> None:
    """Sleeps until the wall clock or the monotonic one says that the time is over, as the first may be set back."""
    end, left = time.time() + seconds, seconds
    while (left := min(left, end - time.time())) > 0:
        await asyncio.sleep(min(left, LONGEST_SLEEP))
        left -= LONGEST_SLEEP
