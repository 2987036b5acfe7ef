"""The queries that a benchmark sends."""

import itertools
import secrets
from collections.abc import Iterator
from pathlib import Path

import dns.exception
import dns.name
import dns.rdatatype

from sheetbend.base.errors import ConfigError
from sheetbend.base.files import read_text
from sheetbend.bench.plan import LoadPlan

HEADER = bytes.fromhex("0000 0100 0001 0000 0000 0000")  # ID 0, RD, one question
OPT = bytes.fromhex("00 0029 04d0 00000000 0000")  # 1,232 bytes, no flags, no options
PUBLIC_NAME = "example.com"
ZONE = "bench.example"
LOOPBACK = "127.0.0.1"
ADDRESS, LATE_ADDRESS = bytes((192, 0, 2, 1)), bytes((192, 0, 2, 2))
"""What the built-in upstream answers during a run, and what it answers afterwards."""


def make_query(name: str, rdtype: str = "A") -> bytes:
    owner = dns.name.from_text(name).to_digestable()
    return HEADER + owner + dns.rdatatype.from_text(rdtype).to_bytes(2) + b"\0\1"


def with_edns(query: bytes) -> bytes:
    """Returns the query with an OPT record, as stub resolvers send it."""
    return query[:11] + b"\1" + query[12:] + OPT


def cached_names(count: int) -> list[str]:
    """Returns names for the built-in upstream, the same ones each time."""
    return [f"n{number}.{ZONE}" for number in range(count)]


def new_query() -> bytes:
    """Returns a query for a name that nobody has asked."""
    return make_query(f"{secrets.token_hex(8)}.{ZONE}")


def read_questions(path: Path) -> tuple[bytes, ...]:
    """Reads a name and an optional type from each line, as dnsperf does."""
    queries = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        words = line.partition("#")[0].partition(";")[0].split()
        if len(words) > 2:
            raise ConfigError(f"{path}: line {number}: expected a name and at most a type")
        if words:
            try:
                queries.append(make_query(*words))
            except (dns.exception.DNSException, ValueError) as error:
                raise ConfigError(f"{path}: line {number}: {error}") from None
    if not queries:
        raise ConfigError(f"{path}: holds no names")
    return tuple(queries)


def question_stream(plan: LoadPlan, process: int) -> Iterator[tuple[bytes, bool]]:
    """Yields queries without end, each with whether its name is new. New names are evenly spread."""
    first = process * len(plan.questions) // plan.processes
    known = itertools.cycle(plan.questions[first:] + plan.questions[:first])
    suffix = make_query(f"{secrets.token_hex(4)}.{ZONE}")[len(HEADER) :]
    for serial in itertools.count():
        if int((serial + 1) * plan.fresh) > int(serial * plan.fresh):
            yield b"%b\x0a%010x%b" % (HEADER, serial, suffix), True
        else:
            yield next(known), False


def answers(query: bytes, message: bytes) -> bool:
    """Tells whether `message` is a response to `query`. An error response may leave the question out."""
    if len(message) < len(HEADER) or not message[2] & 0x80:
        return False
    end = len(query) - len(OPT) * query[11]
    echoed, question = message[len(HEADER) : end], query[len(HEADER) : end]
    return echoed == question or echoed.lower() == question.lower() or (message[4:6] == b"\0\0" and rcode(message) > 0)


def has_address(query: bytes, result: bytes | str) -> bool:
    """Tells whether the result is an answer with the address that the built-in upstream gives during a run."""
    return isinstance(result, bytes) and ADDRESS in result[len(query) :]


def rcode(message: bytes) -> int:
    return message[3] & 0x0F
