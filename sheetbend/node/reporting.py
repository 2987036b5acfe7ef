"""Decides when a worker sends its counters to the supervisor. A report costs about as much as a cold resolution."""

QUIET_BEATS = 10
"""The most heartbeats between two reports."""
TROUBLED_BEATS = 5
"""From a sign of trouble on, so many heartbeats each bring a report. Some faults count only once they have lasted."""
BUSY_QUERIES = 300
"""So many queries are worth a report at the next heartbeat, since a worker that dies takes its counts with it."""


class ReportSchedule:
    """Has a busy or troubled worker report at each heartbeat, and any other seldom."""

    def __init__(self, troubles: object) -> None:
        self._troubles = troubles
        self._owed = self._since_report = self._accepted = self._pending = 0

    def is_due(self, troubles: object, accepted: int, pending: int) -> bool:
        """Call it at each heartbeat, with the result of `Node.troubles` and the numbers of queries."""
        if troubles != self._troubles:
            self._owed = TROUBLED_BEATS
        is_busy = (pending > 0 and self._pending > 0) or accepted - self._accepted >= BUSY_QUERIES
        self._troubles, self._pending = troubles, pending
        self._since_report += 1
        if not (self._owed or is_busy or self._since_report >= QUIET_BEATS):
            return False
        self._owed = max(self._owed - 1, pending > 0)  # or they would count as lost if the worker died much later
        self._since_report, self._accepted = 0, accepted
        return True
