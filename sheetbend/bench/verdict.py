"""What a measurement means, in sentences: the verdict that heads a report, and the warnings below it."""

from collections.abc import Iterator

from sheetbend.bench.clients.causes import OUT_OF_DESCRIPTORS, OUT_OF_PORTS, REFUSED_BY_GOAWAY
from sheetbend.bench.measure import Measurement
from sheetbend.bench.plan import ClientEnding
from sheetbend.bench.subjects import PROCESS_ENDED
from sheetbend.bench.tally import BUSY

AFTER_CLOSE = (ClientEnding.HALF_CLOSE, ClientEnding.CLOSE_NOTIFY)
"""After these endings, the standards let a server drop the answers that it owes."""
REMEDIES = {
    OUT_OF_PORTS: "Lower --rate, or on Linux widen net.ipv4.ip_local_port_range and set net.ipv4.tcp_tw_reuse.",
    OUT_OF_DESCRIPTORS: "Lower --concurrency, or raise ulimit -n.",
}


def lost_after_close(result: Measurement) -> int:
    return sum(result.tally.lost[ending] for ending in AFTER_CLOSE)


def verdict(result: Measurement, name: str) -> dict[str, str]:
    """Returns a text, and its level: `failed`, `lost`, `flawed`, `allowed` (only what the RFCs allow) or `clean`."""
    tally, audit, dropped = result.tally, result.resolutions, lost_after_close(result)
    if result.failure and result.failure != PROCESS_ENDED and not tally.answered:
        return {"level": "failed", "text": f"{name} gave no answer at all. Check the URL's scheme and port."}
    if result.failure:
        text = f"{name} stopped during the run: {result.failure}. Its figures cannot be compared with others."
        return {"level": "failed", "text": text}
    if not tally.sessions:
        return {"level": "failed", "text": f"No session to {name} opened."}
    uncached = audit.lost.total() if audit else 0
    findings = [
        (level, text.format(f"{count:,} {noun}{'s' * (count > 1)}"))
        for level, count, noun, text in (
            ("lost", tally.lost.total() - dropped, "answer", "It lost {}."),
            ("flawed", tally.failed.total(), "session", "{} did not open."),
            ("flawed", tally.late.total(), "answer", "{} came late, after the timeout."),
            ("flawed", tally.errors, "answer", "{} had an error code, such as SERVFAIL."),
            ("flawed", tally.truncated, "answer", "It truncated {}, as a rate limit does."),
            ("allowed", dropped, "answer", "It dropped {} after the client's close, which RFC 7766 §6.2.4 allows."),
            ("allowed", uncached, "resolution", "It did not cache the result of {}, which no RFC requires."),
        )
        if count
    ]
    if findings:
        return {"level": findings[0][0], "text": f"{name}: {' '.join(text for _, text in findings)}"}
    resolutions = " and no resolution" if audit and audit.started else ""
    when = f" at {result.plan.rate:,.10g} a second" if result.plan.rate else ""
    return {"level": "clean", "text": f"{name} lost no answer{resolutions}{when}."}


def warnings(result: Measurement) -> Iterator[str]:
    """Yields what a reader must know to trust the figures."""
    plan, tally = result.plan, result.tally
    if tally.busy >= BUSY:
        yield (
            f"The client was the bottleneck: a process was busy {min(tally.busy, 1):.0%} of the time, so the server "
            "may do more, and sooner. Raise --processes if cores are free, or run the client on another machine."
        )
    for cause, remedy in REMEDIES.items():
        if count := tally.failed[cause]:
            yield f"The client ran {cause.removeprefix('client ')} {count:,} times. {remedy}"
    if plan.kind == "churn" and tally.lost and (not plan.rate or ClientEnding.SLOW_READER in plan.endings):
        yield (
            "A session whose answers are dropped ends sooner, which raises the sessions a second. To compare servers, "
            "use --ending wait, or their CPU for each session."
        )
    if tally.missed:
        yield f"The rate was not reached: {tally.missed:,} {plan.unit} were never started, and are in no latency."
    if plan.resume and tally.resumed < 0.9 * tally.sessions.total():
        yield f"The server resumed only {tally.resumed:,} of {tally.sessions.total():,} sessions."
    if tally.errors:
        yield f"{tally.errors:,} answers were errors, such as SERVFAIL or REFUSED. They count as answers."
    if count := tally.loss_causes[REFUSED_BY_GOAWAY]:
        yield f"The server's GOAWAY turned {count:,} queries away, which a real client would ask again (RFC 9113 §6.8)."
    if result.resolutions and result.resolutions.failure:
        yield f"Some resolutions could not be checked, and are left out: {result.resolutions.failure}."
    if result.processes_ended and not result.failure:
        yield f"{result.processes_ended:,} of the server's processes ended during the run."
    if tally.outlasted and tally.outlasted == tally.sessions[ClientEnding.SLOW_READER]:
        yield "The server ended no slow reader's session. To test its goodbye, --pause must outlast its idle timeout."
