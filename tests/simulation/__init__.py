"""The real listeners, boundary and core, in virtual time, under schedules that a generator chooses."""

import warnings

import sheetbend  # noqa: F401  (first, or the hot modules would run in their plain form)

warnings.filterwarnings("ignore", "DSA is deprecated")  # dnspython's signing code, on import; it would precede a replay
