"""The right answer and verdict for a query under a policy, worked out from the manual with none of our code."""

from functools import cache
from typing import NamedTuple

from tests.simulation.truths import Truth, truth

GROUP_HOST = 1
OWN_DATA = {"A": "192.0.2.77", "TXT": "mine"}
"""What the middleware answers with."""
SOME_ZONES = ("one-0.forwarded.", "bare-0.forwarded.", "large-0.forwarded.", "good.com.")
FAILING_ACTS = ("raises", "hangs", "returns None")


class Outcome(NamedTuple):
    kind: str
    """Of the verdict. "public" stands for resolved, cached or stale."""
    stage: str = ""
    rule: str = ""
    """The end of the verdict's source: a list's file and line."""
    rcode: str = "NOERROR"
    secure: bool = False
    data: tuple[str, ...] = ()
    lookup: Truth | None = None
    """The question that is put to the cache."""
    upstream: tuple[str, ...] = ()
    """The names that may be asked upstream for it."""
    act: str | None = None
    """What the middleware does, if it sees the query."""


@cache
def listed(kind):
    """The lines of that list."""
    return [truth(False, kind, number).name for number in range(6)] + [truth(True, kind, 0).name]


def redirection(recursion):
    """What the middleware asks when it redirects. It is an alias, so that the lists have their say."""
    return truth(recursion, "bare", 1 - recursion)


def expected(policy, asked):
    question, host = asked.truth, asked.visitor.plan.host
    in_zones = any(f".{question.name}".endswith(f".{zone}") for zone in SOME_ZONES)
    act = asked.act if policy.middleware == "all" or (policy.middleware and in_zones) else None
    own = {"kind": "local", "stage": "middleware", "rule": "", "secure": False, "data": (OWN_DATA[question.rdtype],)}
    if act in FAILING_ACTS:
        return Outcome("failed", "middleware", rcode="SERVFAIL", act=act)
    if act == "answers":
        return Outcome(**own, act=act)
    outcome = filtered(policy, host, redirection(not question.kind) if act == "redirects" else question)
    if act == "rewrites" and outcome.rcode == "NOERROR":
        outcome = outcome._replace(**own)
    return outcome._replace(act=act)


def filtered(policy, host, question):
    """The first name of the chain that is on a list decides. For one name, an allowlist beats a blocklist."""
    tables = [policy.lists]
    if policy.group and host == GROUP_HOST:
        tables = [policy.group, *tables * policy.inherit]
    chain, permit = (question.name, *filter(None, [question.target])), ""
    for at, name in enumerate(chain):
        if permit := _rule("allow", tables, name):
            break
        if rule := _rule("block", tables, name):
            return Outcome(
                "blocked", "blocklist", rule, "NXDOMAIN", lookup=question if at else None, upstream=chain[:at]
            )
    return Outcome("public", "", permit, question.rcode, question.secure, question.data, question, chain)


def _rule(action, tables, name):
    kinds = (kind for table in tables for kind in getattr(table, action) if name in listed(kind))
    return next((f"{action}-{kind}.txt: line {listed(kind).index(name) + 1}" for kind in kinds), "")
