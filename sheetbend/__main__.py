"""`python -m sheetbend`."""

import os
import sys

if __name__ == "__main__":
    # `-m` puts the current folder first, where a user's own resolver.py or random.py would hide ours or Python's.
    # pathlib is not used, since importing it could meet such a file.
    if not sys.flags.safe_path and sys.path[0] != os.path.dirname(os.path.dirname(__file__)):  # noqa: PTH120
        del sys.path[0]

    from sheetbend.commands.cli import main

    sys.exit(main())
