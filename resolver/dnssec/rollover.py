"""Follows changes of the root's keys (RFC 5011)."""

import logging
from collections.abc import Collection, Iterable
from typing import Literal, Protocol

from pydantic import BaseModel, ConfigDict, ValidationError

from resolver.dnssec.keys import REVOKE, SEP, Key, read_keys

log = logging.getLogger(__name__)

HOUR = 3600
HOLD_DOWN = 30 * 24 * HOUR
LONGEST_REFRESH = 15 * 24 * HOUR


class Storage(Protocol):
    """One document that outlives the process. Other workers may replace it at any time. Neither method raises."""

    def load(self) -> bytes | None: ...

    def save(self, document: bytes) -> None: ...


class _State(BaseModel):
    """Keys are the data of their DNSKEY records, without the REVOKE bit."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", defer_build=True)

    version: Literal[1] = 1
    trusted: list[bytes] = []
    pending: list[tuple[bytes, int]] = []
    """Each with the time at which its hold-down ends."""
    revoked: list[bytes] = []


class Rollover:
    def __init__(self, built_in: Iterable[bytes], storage: Storage) -> None:
        self._built_in = list(built_in)
        self._storage = storage
        self._document: bytes | None = None
        self._state = _State()

    def trusted(self) -> list[Key]:
        """Also takes in what other workers have learnt."""
        if (document := self._storage.load()) and document != self._document:
            self._document = document
            try:
                self._state = _State.model_validate_json(document)
            except ValidationError:
                log.warning("the saved state of the root keys is unreadable; starting again from the built-in keys")
        keys = dict.fromkeys(self._built_in + self._state.trusted)
        return read_keys(key for key in keys if key not in self._state.revoked)

    def claims_revocation(self, key: Key) -> bool:
        """Whether this is one of ours with the REVOKE bit. That counts once it is shown to have signed itself."""
        return bool(key.fields.flags & REVOKE) and _unrevoked(key).rdata in {each.rdata for each in self.trusted()}

    def revoke(self, key: Key) -> None:
        log.info("root key %d is revoked", _unrevoked(key).tag)
        # §2.2: the keys that it introduced start their hold-down again.
        self._save(_State(trusted=self._state.trusted, revoked=[*self._state.revoked, _unrevoked(key).rdata]))

    def observe(self, keys: Collection[Key], original_ttl: int, now: int) -> None:
        """Takes the root's validated keys. A pending key that is missing is forgotten; a trusted one stays (§4)."""
        trusted = [key.rdata for key in self.trusted()]
        waiting, pending = dict(self._state.pending), []
        for key in keys:
            if key.signs_zone and key.fields.flags & SEP and key.rdata not in trusted + self._state.revoked:
                due = waiting.get(key.rdata, now + max(HOLD_DOWN, original_ttl))
                if now >= due:
                    log.info("root key %d is now trusted", key.tag)
                    trusted.append(key.rdata)
                else:
                    pending.append((key.rdata, due))
        self._save(_State(trusted=trusted, pending=pending, revoked=self._state.revoked))

    def _save(self, state: _State) -> None:
        if state != self._state:
            self._state = state
            self._storage.save(state.model_dump_json(indent=2).encode())


def refresh_interval(original_ttl: int, signature_left: int) -> int:
    """§2.3. The keys are fetched again by the first question that needs them after this time."""
    return max(HOUR, min(LONGEST_REFRESH, original_ttl // 2, signature_left // 2))


def _unrevoked(key: Key) -> Key:
    return Key(key.fields._replace(flags=key.fields.flags & ~REVOKE))
