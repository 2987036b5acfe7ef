"""The problems of the service itself: its workers, its disk, a failed reload and a drain."""

from collections.abc import Iterator
from pathlib import Path

from sheetbend.base import durable
from sheetbend.config.state_dir import is_stand_in
from sheetbend.control.health.judgement import Problem

LOSSES = {
    "settings": "the rules, devices and other settings from the console and the commands are not in force",
    "steering": "your earlier rules are not in force",
    "clients": "the devices that `setup` had added are unknown",
    "admin-token": "the console has a new token",
    "ca-key": "clients must trust the new ca.pem",
    "history": "the history has begun anew",
}
"""What the user will notice after a file was damaged, by the start of its name."""

DRAINING = Problem("the drain", "The server is stopping and takes no new queries; send clients elsewhere.", quiet=True)
# The cause may quote the file, and with it a secret.
RELOAD_FAILED = Problem(
    "reloading", "The last reload failed, so the old configuration stays; see the log for the cause, and reload again."
)
FILES_UNUSABLE = Problem(
    "loading lists", "Changed lists could not be loaded, so the old ones stay; see the log for the cause, and reload."
)


def missing_workers(serving: int, wanted: int) -> Iterator[Problem]:
    if serving < wanted:
        text = f"Only {serving} of {wanted} workers serve" if serving else "No worker serves"
        yield Problem("workers", f"{text}; see the log, and check the machine's CPU and memory.", failing=not serving)


def storage(state_dir: Path, of_workers: int) -> Iterator[Problem]:
    """Yields the trouble with the state directory: it is read-only, a write has failed, or a file was damaged.

    `of_workers` is the number of files that the workers have failed to write.
    """
    if is_stand_in(state_dir):
        text = "The state directory cannot be written, so the server runs from memory and may forget what changes"
        yield Problem("the state directory", f"{text}; see the log, mend the disk or its permissions, and restart.")
    if (failures := durable.unwritten(state_dir)) or of_workers:
        names = ", ".join(sorted(path.name for path in failures)) or "the workers' files"
        cause = min(failures.values(), default="the log has the cause")
        yield Problem("saving files", f"The server cannot save {names} ({cause}) and keeps trying; check the disk.")
    for path in durable.recently_set_aside(state_dir):
        name = path.relative_to(state_dir)
        loss = next((f", so {text}" for start, text in LOSSES.items() if path.name.startswith(start)), "")
        text = f"A damaged file was set aside as {name} in the state directory{loss}; check the disk, and remove it."
        yield Problem(f"the file {name}", text)
