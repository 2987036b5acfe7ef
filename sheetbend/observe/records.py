"""What a worker hands to the control plane about its queries. `limit` counts them where there is no room on the way."""

from typing import NamedTuple

from resolver.wire.records import Key


class Context(NamedTuple):
    """All about a query but its time, name and wait. Many queries share one. None means that it does not apply."""

    client: str | None
    client_name: str | None
    group: str | None
    transport: str
    type: str
    rcode: str
    verdict: str
    stage: str | None
    source: str | None
    rule: str | None
    alias: str | None
    upstream: str | None
    dnssec: str | None
    error: str | None
    delivered: bool
    ending: str | None
    """Why the answer was not delivered or, if it was, how its session had begun to end."""


Row = tuple[float, Key, float]
"""When the answer was made, the question, and the seconds that it waited."""

RowBatch = list[tuple[Context, list[Row]]]


def rows_in(batch: RowBatch) -> int:
    return sum(len(rows) for _, rows in batch)


class DnstapFrames(NamedTuple):
    frames: bytes
    queries: int
    limit: str = "dnstap_buffer"


class HistoryRows(NamedTuple):
    batch: RowBatch
    queries: int
    limit: str = "history_buffer"


Records = DnstapFrames | HistoryRows
