"""Whether names resolve: the state of each upstream, and the difference between an outage and a broken domain."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from sheetbend.control.health.judgement import Problem, Readings
from sheetbend.observe.metrics import UPSTREAM_STATES, Metrics
from sheetbend.observe.outcomes import ANSWERED, BOGUS, NO_ROOT, UNREACHABLE, UNTRUSTED

ROOT = "."
SETTLE_SECONDS = 3
"""The shortest span that is judged, so that the state does not change with every query."""
DOMAINS, BOGUS_DOMAINS = 3, 6
"""So many domains must fail before we take the fault for ours. A DNSSEC test page asks for several bogus ones."""
NEARLY_ALL, MANY = 0.8, 0.3
"""The shares of failed resolutions that make a problem. MANY counts only from FEWEST_FOR_MANY failures on."""
FEWEST_FOR_MANY = 20
PORTAL_ADVICE = "; behind a login page, run `sheetbend portal` first"
"""A network with a login page blocks or answers all queries but those to its own resolver."""

_FAULTS = {
    "down": "does not answer; check its address and the network, or see the log for the cause",
    "refusing": "replies only with errors such as REFUSED or SERVFAIL; check that it works and serves this machine",
}

Failures = Counter[tuple[str, str]]
"""The number of failures, by outcome and domain."""


def upstream_metrics(readings: Readings) -> Metrics:
    return Counter(
        {
            ("upstream_state", zone, name, each): int(each == state)
            for zone, states in _upstream_states(readings).items()
            for name, state in states.items()
            for each in UPSTREAM_STATES
        }
    )


def resolving(readings: Readings) -> Iterator[Problem]:
    """Yields the problems with upstreams and zones. Only one with the root zone makes the server failing."""
    upstreams = _upstream_states(readings)
    zones = {key[1] for key in readings.latest if key[0] == "failed_domains"}
    for zone in sorted(zones | upstreams.keys()):
        states = upstreams.get(zone, {})
        names = "Names" if zone == ROOT else f"Names under {zone}"
        for name, state in states.items():
            if state in _FAULTS:
                subject = f"upstream {name}" if zone == ROOT else f"upstream {name} for {zone}"
                yield Problem(subject, f"The {subject} {_FAULTS[state]}.")
        subject = "resolutions" if zone == ROOT else f"resolutions under {zone}"
        if states and _FAULTS.keys() >= set(states.values()):
            text = f"{names} do not resolve, since no upstream works; restore one, or add another to [[forward]]"
            yield Problem(subject, f"{text}{PORTAL_ADVICE * (zone == ROOT)}.", failing=zone == ROOT)
        elif zone in zones and (outage := _outage(*_recent(readings, zone), zone, forwarded=bool(states))):
            text, total = outage
            failing = total and zone == ROOT
            yield Problem(subject, f"{names} {text}{PORTAL_ADVICE * failing}.", failing=failing)


def _upstream_states(readings: Readings) -> dict[str, dict[str, str]]:
    """Returns the state of each upstream, by its zone and its name."""
    states: dict[str, dict[str, str]] = defaultdict(dict)
    for key in readings.latest:
        if key[0] == "upstream_up":
            states[key[1]][key[2]] = _upstream_state(readings, key[1:])
    return states


def _upstream_state(readings: Readings, labels: tuple[str, ...]) -> str:
    """Judges one upstream. Any worker's later answer outweighs a refusal, as the refused worker may not ask again."""
    latest = readings.latest
    if not latest["upstream_up", *labels]:
        return "down"
    if latest["upstream_declining", *labels] and latest["upstream_refusals", *labels]:
        answered, refused = readings.since("upstream_answers", *labels), readings.since("upstream_refusals", *labels)
        if answered >= max(refused, SETTLE_SECONDS):
            return "refusing" if refused < math.inf else "unknown"
    return "up" if latest["upstream_answers", *labels] else "unknown"


def _recent(readings: Readings, zone: str) -> tuple[int, Failures]:
    """Returns a zone's answers and failures since it last did well. So light traffic is judged over a longer span."""
    answers = 0
    failures: Failures = Counter()
    for age, rise in readings.backwards():
        if any(key[:2] == ("upstream_up", zone) for key in rise):  # what failed before its return is explained
            break
        answered = rise["resolution_outcomes", zone, ANSWERED]
        failed = Counter({(key[2], key[3]): n for key, n in rise.items() if key[:2] == ("failed_domains", zone)})
        if age > SETTLE_SECONDS and answered > _beyond_one_domain(failed):
            break
        answers += answered
        failures.update(failed)
    return answers, failures


def _beyond_one_domain(failures: Failures) -> int:
    """Counts the failures outside the worst domain, since one broken domain says nothing about the others."""
    return failures.total() - max(failures.values(), default=0)


def _outage(answers: int, failures: Failures, zone: str, *, forwarded: bool) -> tuple[str, bool] | None:
    """Returns what is wrong with the zone's names, and whether it is so with nearly all of them."""

    def mostly(*outcomes: str) -> bool:
        count = sum(n for (outcome, _), n in failures.items() if outcome in outcomes)
        return count > 0 and count >= NEARLY_ALL * (count + answers) and 2 * count > failures.total()

    if mostly(UNREACHABLE):
        if zone != ROOT:
            return "do not resolve, since none of the zone's servers answers; check those in [[stub]]", True
        return f"do not resolve, since {NO_ROOT}", True
    failed = _beyond_one_domain(failures)
    share = failed / (failed + answers or 1)
    widespread = len({domain for outcome, domain in failures if outcome != BOGUS}) >= DOMAINS
    widespread |= len({domain for _, domain in failures}) >= BOGUS_DOMAINS
    total = widespread and share >= NEARLY_ALL
    if mostly(UNTRUSTED) or (total and mostly(UNTRUSTED, BOGUS)):
        cause = "that the upstream passes DNSSEC records on" if forwarded else "that nothing intercepts port 53"
        return f"fail DNSSEC validation; check the clock, the trust anchors, and {cause}", True
    if total or (widespread and share >= MANY and failed >= FEWEST_FOR_MANY):
        check = "the upstreams" if forwarded else "the network"
        advice = f"check {check}, and try `sheetbend explain NAME`"
        return f"{'do not' if total else 'often fail to'} resolve; {advice}", total
    return None
