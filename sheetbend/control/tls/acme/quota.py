"""Keeps our orders within an authority's rate limits, also across restarts.

The limits are those of Let's Encrypt, less one: five failed validations of a name in an hour, and five certificates
for the same names in a week.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from sheetbend.base import durable

MOST = 4
"""The most failed validations in an hour, and the most certificates in a week."""
HOUR, WEEK = 3600, 7 * 86400
LONGEST_HOLD = 8 * 86400


class _Hold(BaseModel):
    """The authority's Retry-After, and the failure that came with it."""

    names: list[str]
    until: float
    failure: str


class _Counts(BaseModel):
    """Our recent validations and certificates, each with the time at which it stops counting."""

    version: Literal[1] = 1
    validations: list[float] = []
    certificates: list[tuple[float, list[str]]] = []


class Quota:
    """Counts our orders against the authority's limits. Each change is stored before the method returns."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self._names = sorted(set(names))
        self._counts_file, self._hold_file = folder / "quota.json", folder / "retry-after.json"
        self._counts, self._hold = _Counts(), None
        with suppress(OSError):  # then the account's key cannot be read either, and nothing is ordered
            self._counts = durable.load(self._counts_file, _Counts.model_validate_json) or self._counts
            self._hold = durable.load(self._hold_file, _Hold.model_validate_json)

    @property
    def _validations_in_an_order(self) -> int:
        """The validations that one order costs a name. A name and its wildcard are validated apart, and both count."""
        return 1 + any(f"*.{name}" in self._names for name in self._names)

    def wait(self) -> tuple[float, str]:
        """Returns the seconds until we may order, and the reason if there are any."""
        now, counts = time.time(), self._counts
        # No entry counts for longer than its period from now, however the clock has been set.
        counts.validations = sorted(min(end, now + HOUR) for end in counts.validations if end > now)
        counts.certificates = sorted((min(end, now + WEEK), names) for end, names in counts.certificates if end > now)
        if len(ends := [end for end, names in counts.certificates if names == self._names]) >= MOST:
            reason = "we have had several certificates this week, and wait to stay within the authority's limit"
            return ends[-MOST] - now, reason
        if (excess := len(counts.validations) + self._validations_in_an_order - MOST) > 0:
            reason = "we wait to stay within the authority's limit on failed validations"
            return counts.validations[excess - 1] - now, reason
        return 0, ""

    def count_validation(self) -> None:
        """Counts a validation as failed from its start, so that a crash cannot hide it."""
        self._counts.validations += [time.time() + HOUR] * self._validations_in_an_order
        self._save()

    def forgive_validation(self) -> None:
        del self._counts.validations[-self._validations_in_an_order :]
        self._save()

    def count_certificate(self, lifetime: float) -> None:
        """Counts a certificate, for half its life at most, so that renewing short-lived ones is never held up."""
        self._counts.certificates.append((time.time() + min(WEEK, lifetime / 2), self._names))
        self._save()

    def hold(self, seconds: float, failure: str) -> None:
        self._hold = _Hold(names=self._names, until=time.time() + seconds, failure=failure)
        durable.save(self._hold_file, self._hold.model_dump_json().encode())

    def held(self) -> tuple[float, str]:
        """Returns what is left of the authority's Retry-After for these names, and the failure that came with it."""
        hold = self._hold
        if hold and set(hold.names) == set(self._names) and hold.until > time.time():
            return min(hold.until - time.time(), LONGEST_HOLD), hold.failure
        return 0, ""

    def _save(self) -> None:
        durable.save(self._counts_file, self._counts.model_dump_json().encode())
