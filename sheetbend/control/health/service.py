"""The problems of the service itself: its workers, its certificate, a failed reload and a drain."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from cryptography import x509

from sheetbend.control.health.judgement import Problem

SHORTEST_NOTICE, LONGEST_NOTICE = timedelta(days=2), timedelta(days=14)
"""Between these, the notice is a quarter of a certificate's life: ACME clients renew when a third is left."""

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


def expiry(certificate: x509.Certificate, now: datetime) -> Iterator[Problem]:
    begin, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    when = f"{end:%Y-%m-%d %H:%M} UTC"
    if end < now:
        text = f"The certificate expired on {when}, so clients that verify it cannot connect; renew it."
        yield Problem("the certificate", text, failing=True)
    elif end - now < min(max((end - begin) / 4, SHORTEST_NOTICE), LONGEST_NOTICE):
        yield Problem("the certificate", f"The certificate expires on {when}; renew it.")
