"""The problems that show in the metrics, and those of the service itself: its workers, its disk and its reloads."""

from collections.abc import Iterator
from pathlib import Path

from sheetbend.base import durable
from sheetbend.config.state_dir import is_stand_in
from sheetbend.control.health.judgement import Problem, Readings
from sheetbend.control.health.resolving import resolving

REPLACEMENT_SECONDS = 15
"""How long a replaced worker shows as a problem. The replacement itself is over too soon to be seen."""
OVERLOAD_SECONDS = 5
OVERLOAD_LIMITS = ("overload", "resolutions", "waiting_queries", "middleware_calls")
"""The limits that show the whole server to be overloaded. One client's own limit shows no fault of ours."""
_SESSIONS = "The server closes or refuses sessions (limit: {}); raise {}."
_HISTORY = "The history cannot keep up, and leaves queries out; {}."
_DNSTAP = "Some of the dnstap stream is being lost; {}."
LIMIT_PROBLEMS = {
    "sessions": Problem("the limit sessions", _SESSIONS.format("sessions", "limits.sessions")),
    "descriptors": Problem("the limit descriptors", _SESSIONS.format("descriptors", "the limit on open files")),
    "history_rate": Problem("the limit history_rate", _HISTORY.format("raise history.rate")),
    "history_buffer": Problem("the limit history_buffer", _HISTORY.format("give it a faster disk")),
    "log_buffer": Problem("the log", "Some of the log is being lost; check the program that reads it."),
    "dnstap_buffer": Problem("the dnstap stream", _DNSTAP.format("give it a faster disk or collector")),
    "dnstap_write": Problem("the dnstap stream", _DNSTAP.format("check its disk or collector")),
}
"""The problem that each of these limits shows when it acts."""
MIDDLEWARE_FAILURES = 3
"""So many failures in ten seconds are a problem. A single one may be due to an odd query."""

LOSSES = {
    "settings": "the rules, devices and other settings from the console and the commands are not in force",
    "steering": "your earlier rules are not in force",
    "clients": "the devices that `setup` had added are unknown",
    "admin-token": "the console has a new token",
    "ca-key": "clients must trust the new ca.pem",
    "history": "the history has begun anew",
}
"""What the user will notice after a file was damaged, by the start of its name."""

DRAINING = Problem("the drain", "The server is stopping and takes no new queries; send clients elsewhere.", quiet=True)
# The cause may quote the file, and with it a secret.
RELOAD_FAILED = Problem(
    "reloading", "The last reload failed, so the old configuration stays; see the log for the cause, and reload again."
)
FILES_UNUSABLE = Problem(
    "loading lists", "Changed lists could not be loaded, so the old ones stay; see the log for the cause, and reload."
)


def replaced_worker(readings: Readings) -> Iterator[Problem]:
    if readings.since("worker_replacements") <= REPLACEMENT_SECONDS:
        text = "A worker died or stood still and was replaced, which ended its sessions; see the log for the cause."
        yield Problem("replaced workers", text)


def overload(readings: Readings) -> Iterator[Problem]:
    if acted := [name for name in OVERLOAD_LIMITS if readings.since("limits", name) <= OVERLOAD_SECONDS]:
        named = ", ".join(acted)
        text = f"The server is overloaded and turns clients away (limit: {named}); add workers, or see docs/limits.md."
        yield Problem("overload", text)


def clock(readings: Readings) -> Iterator[Problem]:
    if error := readings.latest.get(("clock_error_seconds",)):
        hours = abs(error) // 3600
        span = f"{hours // 24} days" if hours >= 48 else f"{hours} h"
        side, help_ = ("ahead", "") if error > 0 else ("behind", " Names in dnssec.time_servers resolve meanwhile.")
        text = f"DNSSEC validation fails, since the root's signatures show the clock to be at least {span} {side}"
        yield Problem("the clock", f"{text}; set the clock.{help_}", failing=True)


def shared_cache(readings: Readings) -> Iterator[Problem]:
    if readings.latest.get(("shared_cache_up",)) == 0:
        text = "The shared cache cannot be used, so each worker resolves alone; check its server and cache.shared."
        yield Problem("the shared cache", text)


def limits(readings: Readings) -> Iterator[Problem]:
    return (each for limit, each in LIMIT_PROBLEMS.items() if readings.since("limits", limit) <= OVERLOAD_SECONDS)


def failing_middleware(readings: Readings) -> Iterator[Problem]:
    if sum(n for key, n in readings.increase(10).items() if key[0] == "middleware_failures") >= MIDDLEWARE_FAILURES:
        text = "A middleware keeps failing, so its queries get SERVFAIL; see the log for the cause."
        yield Problem("middleware", text)


CONDITIONS = (clock, resolving, replaced_worker, overload, limits, failing_middleware, shared_cache)


def missing_workers(serving: int, wanted: int) -> Iterator[Problem]:
    if serving < wanted:
        text = f"Only {serving} of {wanted} workers serve" if serving else "No worker serves"
        yield Problem("workers", f"{text}; see the log, and check the machine's CPU and memory.", failing=not serving)


def storage(state_dir: Path, of_workers: int) -> Iterator[Problem]:
    """Yields the trouble with the state directory: it is read-only, a write has failed, or a file was damaged.

    `of_workers` is the number of files that the workers have failed to write.
    """
    if is_stand_in(state_dir):
        text = "The state directory cannot be written, so the server runs from memory and may forget what changes"
        yield Problem("the state directory", f"{text}; see the log, mend the disk or its permissions, and restart.")
    if (failures := durable.unwritten(state_dir)) or of_workers:
        names = ", ".join(sorted(path.name for path in failures)) or "the workers' files"
        cause = min(failures.values(), default="the log has the cause")
        yield Problem("saving files", f"The server cannot save {names} ({cause}) and keeps trying; check the disk.")
    for path in durable.recently_set_aside(state_dir):
        name = path.relative_to(state_dir)
        loss = next((f", so {text}" for start, text in LOSSES.items() if path.name.startswith(start)), "")
        text = f"A damaged file was set aside as {name} in the state directory{loss}; check the disk, and remove it."
        yield Problem(f"the file {name}", text)
