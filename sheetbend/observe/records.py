"""What a worker hands to the control plane about its queries. `limit` counts them where there is no room on the way."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sheetbend.observe.history_rows import RowBatch


class DnstapFrames(NamedTuple):
    frames: bytes
    queries: int
    limit: str = "dnstap_buffer"


class HistoryRows(NamedTuple):
    batch: "RowBatch"
    queries: int
    limit: str = "history_buffer"


Records = DnstapFrames | HistoryRows
