"""`python -m tests.soak.idle`: the worker's memory for each idle DoT session."""

import resource
import tempfile
from pathlib import Path

from tests.support.queries import new_name, query
from tests.support.rig import Rig


def bytes_per_session(folder, counts):
    """For each count, the growth of resident memory divided by it. Each session has had one answer."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with Rig(folder, session={"idle_timeout": 3600}) as rig:
        worker, wire, sizes = rig.worker(), query(new_name()), {}
        rig.connect("dot", attended=False).exchange(wire)
        before, opened = worker.memory_info().rss, 0
        for count in counts:
            for _ in range(count - opened):
                rig.connect("dot", attended=False).exchange(wire)
            opened = count
            assert rig.counters().sessions_open == count + 1
            sizes[count] = (worker.memory_info().rss - before) / count
        return sizes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for sessions, size in bytes_per_session(Path(scratch), (1000, 10_000)).items():
            print(f"{sessions:,} idle DoT sessions: {size / 1024:.1f} KiB each")
