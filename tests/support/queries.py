"""Queries for the scripted upstream, and checks of their answers."""

from functools import lru_cache
from itertools import count

import dns.message

from tests.support.upstream import address_of

_serials = count()


def new_name(prefix="n"):
    """One that this process has not used, so no shared server has it cached."""
    return f"{prefix}{next(_serials)}.example.com."


@lru_cache
def query(name, rdtype="A", **options):
    return dns.message.make_query(name, rdtype, **options).to_wire(max_size=65535)


def big_query():
    """Its answer has 40 KB."""
    return query("big.example.com.", "TXT")


def is_answer(wire, name):
    return _addresses(wire[2:]) == [address_of(name)]


@lru_cache
def _addresses(after_id):
    return [each.address for rrset in dns.message.from_wire(bytes(2) + after_id).answer for each in rrset]


def is_big_answer(wire):
    return len(dns.message.from_wire(wire).answer[0]) == 190


def ask_new(connection, number):
    """Sends so many new names. Returns them by ticket."""
    names = [new_name() for _ in range(number)]
    asked = {connection.ask(query(name)): name for name in names}
    connection.flush()
    return asked


def assert_answered(connection, asked):
    """Waits for the right answer to each of these queries."""
    connection.until(lambda: asked.keys() <= {*connection.answers, *connection.failures} or connection.closed)
    assert asked.keys() <= connection.answers.keys(), (connection.failures, connection.closed)
    assert all(is_answer(connection.answers[ticket], name) for ticket, name in asked.items())


def assert_serves(connection):
    assert_answered(connection, ask_new(connection, 1))
