"""The problems that show in the metrics."""

from collections.abc import Iterator

from sheetbend.control.health.judgement import Condition, Problem
from sheetbend.control.health.readings import Readings
from sheetbend.control.health.resolving import resolving

REPLACEMENT_SECONDS = 15
"""How long a replaced worker shows as a problem. The replacement itself is over too soon to be seen."""
OVERLOAD_SECONDS = 5
OVERLOAD_LIMITS = ("overload", "resolutions", "waiting_queries", "middleware_calls")
"""The limits that show the whole server to be overloaded. One client's own limit shows no fault of ours."""
SESSION_LIMITS = {"sessions": "raise limits.sessions", "descriptors": "raise the limit on open files"}
OUTPUTS = {
    "log_buffer": ("the log", "check the program that reads it"),
    "dnstap_buffer": ("the dnstap stream", "give it a faster disk or collector"),
    "dnstap_write": ("the dnstap stream", "check its disk or collector"),
}
MIDDLEWARE_FAILURES = 3
"""So many failures in ten seconds are a problem. A single one may be due to an odd query."""


def replaced_worker(readings: Readings) -> Iterator[Problem]:
    if readings.since("worker_replacements") <= REPLACEMENT_SECONDS:
        text = "A worker died or stood still and was replaced, which ended its sessions; see the log for the cause."
        yield Problem("replaced workers", text)


def overload(readings: Readings) -> Iterator[Problem]:
    if acted := [name for name in OVERLOAD_LIMITS if readings.since("limits", name) <= OVERLOAD_SECONDS]:
        limits = ", ".join(acted)
        text = f"The server is overloaded and turns clients away (limit: {limits}); add workers, or see docs/limits.md."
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


def dropped_rows(readings: Readings) -> Iterator[Problem]:
    for limit, advice in ("history_rate", "raise history.rate"), ("history_buffer", "give it a faster disk"):
        if readings.since("limits", limit) <= OVERLOAD_SECONDS:
            yield Problem(f"the limit {limit}", f"The history cannot keep up, and leaves queries out; {advice}.")


def refused_sessions(readings: Readings) -> Iterator[Problem]:
    for limit, remedy in SESSION_LIMITS.items():
        if readings.since("limits", limit) <= OVERLOAD_SECONDS:
            yield Problem(f"the limit {limit}", f"The server closes or refuses sessions (limit: {limit}); {remedy}.")


def lost_output(readings: Readings) -> Iterator[Problem]:
    for limit, (output, remedy) in OUTPUTS.items():
        if readings.since("limits", limit) <= OVERLOAD_SECONDS:
            yield Problem(output, f"Some of {output} is being lost; {remedy}.")


def failing_middleware(readings: Readings) -> Iterator[Problem]:
    if sum(n for key, n in readings.increase(10).items() if key[0] == "middleware_failures") >= MIDDLEWARE_FAILURES:
        yield Problem(
            "middleware", "A middleware keeps failing, so its queries get SERVFAIL; see the log for the cause."
        )


CONDITIONS: tuple[Condition, ...] = (
    clock,
    resolving,
    replaced_worker,
    overload,
    refused_sessions,
    failing_middleware,
    dropped_rows,
    lost_output,
    shared_cache,
)
