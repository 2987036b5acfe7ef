"""Follows changes of the root's keys (RFC 5011)."""

import logging
from collections.abc import Collection, Iterable
from typing import NamedTuple, Protocol

from resolver.dnssec.keys import REVOKE, SEP, Key, read_keys

log = logging.getLogger(__name__)

HOUR = 3600
HOLD_DOWN = 30 * 24 * HOUR
LONGEST_REFRESH = 15 * 24 * HOUR


class KeyStates(NamedTuple):
    """Keys are the data of their DNSKEY records, without the REVOKE bit."""

    trusted: tuple[bytes, ...] = ()
    pending: tuple[tuple[bytes, int], ...] = ()
    """Each with the time at which its hold-down ends."""
    revoked: tuple[bytes, ...] = ()


class Storage(Protocol):
    states: KeyStates
    """They outlive the process, and other workers may replace them at any time."""


class Rollover:
    def __init__(self, built_in: Iterable[bytes], storage: Storage) -> None:
        self._built_in = tuple(built_in)
        self._storage = storage

    def trusted(self) -> list[Key]:
        trusted, _, revoked = self._storage.states
        return read_keys(key for key in dict.fromkeys(self._built_in + trusted) if key not in revoked)

    def claims_revocation(self, key: Key) -> bool:
        """Whether this is one of ours with the REVOKE bit. That counts once it is shown to have signed itself."""
        return bool(key.fields.flags & REVOKE) and _unrevoked(key).rdata in {each.rdata for each in self.trusted()}

    def revoke(self, key: Key) -> None:
        log.info("root key %d is revoked", _unrevoked(key).tag)
        trusted, _, revoked = self._storage.states  # §2.2: the keys that it introduced start their hold-down again
        self._storage.states = KeyStates(trusted, (), (*revoked, _unrevoked(key).rdata))

    def observe(self, keys: Collection[Key], original_ttl: int, now: int) -> None:
        """Takes the root's validated keys. A pending key that is missing is forgotten; a trusted one stays (§4)."""
        trusted = [key.rdata for key in self.trusted()]
        _, earlier, revoked = self._storage.states
        waiting, pending = dict(earlier), []
        for key in keys:
            if key.signs_zone and key.fields.flags & SEP and key.rdata not in (*trusted, *revoked):
                due = waiting.get(key.rdata, now + max(HOLD_DOWN, original_ttl))
                if now >= due:
                    log.info("root key %d is now trusted", key.tag)
                    trusted.append(key.rdata)
                else:
                    pending.append((key.rdata, due))
        self._storage.states = KeyStates(tuple(trusted), tuple(pending), revoked)


def refresh_interval(original_ttl: int, signature_left: int) -> int:
    """§2.3. The keys are fetched again by the first question that needs them after this time."""
    return max(HOUR, min(LONGEST_REFRESH, original_ttl // 2, signature_left // 2))


def _unrevoked(key: Key) -> Key:
    return Key(key.fields._replace(flags=key.fields.flags & ~REVOKE))
