"""The server's side: when to visit the authority, and serving a visit's needs meanwhile."""

import asyncio
import json
import logging
import pickle
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from subprocess import PIPE

from boundary.tasks import Tasks
from sheetbend.base.files import write_json
from sheetbend.config.schema import Config
from sheetbend.control.health.judgement import Health, Problem
from sheetbend.control.tls.acme import NO_CERTIFICATE
from sheetbend.control.tls.acme.job import Job, Outcome
from transports.server.credentials import Challenges

log = logging.getLogger(__name__)

SUBJECT = "the certificate authority"
VISIT_SECONDS = 1800
"""For a whole order, slow DNS hooks included."""
CLEANUP_SECONDS = 2
LONGEST_SLEEP = 60
"""The clock that times a sleep stands still during a suspension."""
LONGEST_PAUSE = 6 * 3600
LONGEST_HOLD = 8 * 86400
"""Let's Encrypt's longest limits last a week."""
VISIT = "import sys; sys.path[:] = sys.argv[1:]; from sheetbend.control.tls.acme.visit import main; main()"


def pause_after(failures: int, reached: bool) -> float:
    """Authorities allow about five failed validations an hour."""
    steps = min(failures, 16) - 1
    return float(min(15 * 4**steps, LONGEST_PAUSE) if reached else min(2 * 2**steps, LONGEST_PAUSE / 6))


class Renewer:
    def __init__(
        self,
        config: Config,
        health: Health,
        publish: Callable[[Challenges], Awaitable[None]],
        addresses: Callable[[str], Awaitable[list[str]]],
        issued: Callable[[], Awaitable[None]],
    ) -> None:
        self._job = Job.of(config)
        self._health, self._publish, self._addresses, self._issued = health, publish, addresses, issued
        self._hold_file = self._job.file.with_name("retry-after.json")
        self._retry = asyncio.Event()

    def follows(self, config: Config) -> bool:
        return bool(config.tls.acme) and Job.of(config) == self._job

    def start(self, tasks: Tasks) -> None:
        self._task = tasks.spawn(self._run(), "renewing the certificate")

    def retry(self) -> None:
        """Ends a pause after a failure, since the user may have mended its cause. The authority's own wait holds."""
        self._retry.set()

    def stop(self) -> None:
        self._task.cancel()

    def withdraw(self) -> None:
        """Its settings are gone, and so is any trouble with them."""
        self.stop()
        self._health.clear(SUBJECT)

    async def _run(self) -> None:
        failures = orders = 0
        if held := self._read_hold():
            await self._pause(held, 0)
        while True:
            outcome = await self._visit()
            if outcome.failure:
                failures += 1
                if failures > 1:  # health logs the first
                    log.warning("still no new certificate: %s", outcome.failure)
                self._write_hold(outcome)
                await self._pause(outcome, pause_after(failures, outcome.reached))
                continue
            # A new certificate is due at once only by a wrong clock or wrong advice, and that must not make a loop.
            failures, orders = 0, orders + 1 if outcome.issued else 0
            if outcome.issued:
                await self._issued()
            self._health.clear(SUBJECT)
            await _sleep(pause_after(orders - 1, reached=True) if orders > 1 else outcome.wait)

    async def _pause(self, outcome: Outcome, seconds: float) -> None:
        hold = min(outcome.wait, LONGEST_HOLD)
        when = datetime.fromtimestamp(time.time() + max(hold, seconds), UTC)
        cause = outcome.failure.rstrip(".")
        text = f"{NO_CERTIFICATE}: {cause}; the next try is at {when:%Y-%m-%d %H:%M} UTC."
        self._health.report(Problem(SUBJECT, text))
        self._retry.clear()
        await _sleep(hold)
        with suppress(TimeoutError):
            async with asyncio.timeout(max(0, seconds - hold)):
                await self._retry.wait()

    def _read_hold(self) -> Outcome | None:
        """A Retry-After outlasts a restart, unless the names have changed."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            hold = json.loads(self._hold_file.read_bytes())
            if hold["names"] == list(self._job.settings.names) and hold["until"] > time.time():
                return Outcome(hold["until"] - time.time(), failure=str(hold["failure"]))
        return None

    def _write_hold(self, outcome: Outcome) -> None:
        hold = {"names": self._job.settings.names, "until": time.time() + outcome.wait, "failure": outcome.failure}
        if outcome.wait:
            with suppress(OSError):
                write_json(self._hold_file, hold)

    async def _visit(self) -> Outcome:
        try:
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-c", VISIT, *map(str, sys.path), stdin=PIPE, stdout=PIPE, start_new_session=True
            )
        except OSError as error:
            return Outcome(failure=f"a process cannot be started: {error.strerror}", reached=False)
        try:
            async with asyncio.timeout(VISIT_SECONDS):
                outcome = await self._serve(process)
        except TimeoutError:
            outcome = Outcome(failure=f"the order took more than {VISIT_SECONDS} s")
        except asyncio.IncompleteReadError:
            outcome = Outcome(failure="the process that orders it ended early; see the log")
        finally:
            await _end(process)
        await self._publish(Challenges())
        return outcome

    async def _serve(self, process: asyncio.subprocess.Process) -> Outcome:
        assert process.stdin and process.stdout
        reply: object = self._job
        while True:
            process.stdin.write(pickle.dumps(reply))
            size = int.from_bytes(await process.stdout.readexactly(4))
            match pickle.loads(await process.stdout.readexactly(size)):
                case Outcome() as outcome:
                    return outcome
                case Challenges() as challenges:
                    await self._publish(challenges)
                    reply = None
                case host:
                    reply = await self._addresses(host)


async def _end(process: asyncio.subprocess.Process) -> None:
    """It gets a moment to take its DNS records back."""
    assert process.stdin
    try:
        with suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            async with asyncio.timeout(CLEANUP_SECONDS):
                await process.wait()
    finally:
        process.stdin.close()
        with suppress(ProcessLookupError):
            process.kill()
    await process.wait()


async def _sleep(seconds: float) -> None:
    """Until either clock says so: the time of day may be set back."""
    end, left = time.time() + seconds, seconds
    while (left := min(left, end - time.time())) > 0:
        await asyncio.sleep(min(left, LONGEST_SLEEP))
        left -= LONGEST_SLEEP
