"""The real listeners, boundary and core, in virtual time, under schedules that a generator chooses."""

import warnings

warnings.filterwarnings("ignore", "DSA is deprecated")  # dnspython's signing code, on import; it would precede a replay
