"""dnsperf and h2load. Each returns the number of good answers, or raises if there were bad ones."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from sheetbend.bench.clients.http import request_path
from sheetbend.bench.questions import make_query, with_edns
from transports.endpoint import Endpoint

UDP_LOSS_ALLOWED = 0.005


class UnsoundError(Exception):
    """The work was not what the row claims, so its figure would mislead."""


async def output_of(*command: object) -> str:
    pipe, merged = asyncio.subprocess.PIPE, asyncio.subprocess.STDOUT
    process = await asyncio.create_subprocess_exec(*map(str, command), stdout=pipe, stderr=merged)
    try:
        return (await process.communicate())[0].decode(errors="replace")
    finally:
        with suppress(ProcessLookupError):
            process.kill()


def write_questions(path: Path, questions: Iterable[str]) -> Path:
    path.write_text("".join(f"{question}\n" for question in questions))
    return path


def write_urls(path: Path, endpoint: Endpoint, questions: Iterable[str]) -> Path:
    path.write_text(
        "".join(f"https://{endpoint.authority}{request_path(endpoint.path, _query(q))}\n" for q in questions)
    )
    return path


@cache
def _query(question: str) -> bytes:
    return with_edns(make_query(*question.split()))


async def dnsperf(endpoint: Endpoint, questions: Path, *options: object) -> int:
    """Goes through the questions once, with EDNS."""
    mode = "dot" if endpoint.encrypted else "udp"
    where = ("-m", mode, "-s", endpoint.host, "-p", endpoint.port)
    output = await output_of("dnsperf", *where, "-d", questions, "-e", "-n", 1, "-t", 2, *options)
    sent, completed = _number(r"Queries sent: +(\d+)", output), _number(r"Queries completed: +(\d+)", output)
    if not completed or sent - completed > (0 if endpoint.encrypted else UDP_LOSS_ALLOWED * sent):
        raise UnsoundError(f"dnsperf got {completed:,} answers to {sent:,} queries")
    if (good := _number(r"Response codes: +NOERROR (\d+)", output)) != completed:
        raise UnsoundError(f"only {good:,} of {completed:,} answers were NOERROR")
    return completed


async def h2load(urls: Path, *options: object) -> int:
    output = await output_of("h2load", "-i", urls, "-H", "accept: application/dns-message", *options)
    good = _number(r"(\d+) succeeded", output)
    clean = ", 0 failed, 0 errored, 0 timeout" in output and "2xx, 0 3xx, 0 4xx, 0 5xx" in output
    if not good or not re.search(r"protocol: h2\b", output) or not clean:
        raise UnsoundError(f"h2load: {'; '.join(re.findall(r'(?m)^(?:requests|status codes): .*', output)) or output}")
    return good


def _number(pattern: str, output: str) -> int:
    if not (match := re.search(pattern, output)):
        raise UnsoundError(f"no match for {pattern!r} in: {' '.join(output.split())[-300:]}")
    return int(match[1])
