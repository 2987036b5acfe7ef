"""The one judgement of the server's health, which `stats`, the metrics, the log and the console all read.

The control plane holds a `ServerHealth`, and each problem reaches it in one of two ways.

What the control plane knows itself, it reports and later clears, from its event loop. Both may be repeated:

    health.report(Problem("history", "The history cannot be written: disk full. Free some space."))
    health.clear("history")

What the workers know is a metric (`observe/metrics.py`, `node/counters.py`), and a function in `conditions.CONDITIONS`
reads it after each report. A worker reports at once only if `Node.troubles` has changed, so the cause must show there.
The problem lasts for as long as the function yields it:

    def dropped_rows(readings: Readings) -> Iterator[Problem]:
        if readings.increase(10)["limits", "history_rate"]:
            yield Problem("history rate", "The history is dropping rows. Raise ...")

`ServerHealth` logs each problem as it appears and as it clears, so its source need not. A problem's text is shown
without the token: it must hold no queried name, no client and no secret.
"""
